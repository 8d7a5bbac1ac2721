"""Marks the tests that `make test` leaves to `make test-heavy`, so that it takes a few minutes."""

import pytest

# Those that run commands in a `project` are heavy too. The demo's stay, as a tour of the product.
_HEAVY = (
    *("cli/", "faults/", "recipes/", "test_packaging.py", "test_plugins.py", "test_testing.py"),
    *(f"events/test_{name}.py" for name in ("agreement", "keys", "pulled_keys", "store")),
    *(f"late/test_{name}.py" for name in ("advice", "feed", "feed_month", "simulation")),
    *(f"pipelines/test_{name}.py" for name in ("graphs", "parts", "repeats")),
    *(f"sources/test_{name}.py" for name in ("business_days", "ends_and_combinations", "keys")),
    *("sources/files/test_parts.py", "sources/files/test_time_outs.py", "sources/sql/test_feed.py"),
    *("store/test_backups.py", "store/test_files.py", "transforms/test_bundles.py"),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_listed = item.nodeid.removeprefix("tests/").startswith(_HEAVY)
        if is_listed or "project" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.heavy)
