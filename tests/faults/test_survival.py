"""A quick, seeded few of the faults. `python -m benchmarks.faults` runs them all, many times."""

import pytest

from tests.faults.scenario import AT_ONCE, Scenario, unbroken_run
from tests.support.project import Folder

LIVES = {
    "sqlite": [
        "SIGKILL at a statement to the store",
        "a worker wakes after its lease lapsed",
        "SIGKILL in sink delivery",
        "the disk is full",
    ],
    "postgres": [
        "the store fails",
        "three processes race",
        "the sink fails",
        "the source hangs",
    ],
}
IN_PARTS = [
    "SIGKILL after a part is read",
    "SIGKILL as parts are merged",
    "the merge of parts fails",
    "SIGKILL as parts are merged",
]
THAT_LAST = [
    [
        "the source's files are gone",
        "a file's new rows are all rejected",
        "a bit flips in a stored block",
        "an export has emptied a file",
    ],
    [
        "the collector stops",
        "a run is ahead of the clock",
        "an edit is refused",
        "a new file renames a column",
    ],
    ["the source hangs", "the source dries up", "the sink hangs", "the source's files are gone"],
]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return unbroken_run(tmp_path_factory.mktemp("unbroken"))


def test_points_equal_an_unbroken_runs(project_on_each_store, unbroken, tmp_path_factory):
    project = project_on_each_store
    points = [snapshot[0] for snapshot in unbroken.snapshots]
    assert 0 < len(points[0]) < len(points[1]) and points[1] != points[2] != points[3]
    faults = LIVES["postgres" if project.store else "sqlite"]
    assert all(Scenario(project).broken(unbroken, faults, seed=1))
    if not project.store:
        another = Scenario(Folder(tmp_path_factory.mktemp("parts")))
        assert all(another.broken(unbroken, IN_PARTS, seed=1))


@pytest.mark.parametrize("faults", THAT_LAST, ids=lambda faults: faults[0])
def test_a_fault_shows_while_it_lasts_and_leaves_no_trace(project, unbroken, faults):
    assert Scenario(project).broken(unbroken, faults, seed=1) == [AT_ONCE] * 4
