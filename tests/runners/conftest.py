from tests.runners.support import live  # noqa: F401
