"""Marks the tests that `make test` leaves to `make test-heavy`, so that it takes a few minutes."""

import pytest

# Those that run commands in a `project` are heavy too. The demo's stay, as a tour of the product.
_HEAVY = {
    "": ("packaging", "plugins", "testing"),
    "early/": ("by_age", "gathered"),
    "events/": ("agreement", "keys", "pulled_keys", "store", "uniform"),
    "late/": ("advice", "audit", "feed", "feed_month", "simulation"),
    "pipelines/": ("graphs", "parts", "repeats"),
    "sinks/": ("owners",),
    "sources/": ("business_days", "conformance", "ends_and_combinations", "keys", "months"),
    "sources/files/": ("faults", "keys", "line_accounting", "parts", "time_outs"),
    "sources/sql/": ("feed",),
    "store/": ("backups", "files", "walk"),
    "transforms/": ("bundles", "early"),
}
_PATHS = (
    *("cli/", "faults/", "recipes/"),
    *(f"{folder}test_{name}.py" for folder, names in _HEAVY.items() for name in names),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_listed = item.nodeid.removeprefix("tests/").startswith(_PATHS)
        if is_listed or "project" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.heavy)
