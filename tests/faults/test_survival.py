"""A quick, seeded few of the faults. `python -m benchmarks.faults` runs them all, many times."""

from tests.faults.scenario import Scenario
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


def test_points_equal_an_unbroken_runs(project_on_each_store, tmp_path_factory):
    project = project_on_each_store
    unbroken = Scenario(Folder(tmp_path_factory.mktemp("unbroken"))).unbroken()
    points = [snapshot[0] for snapshot in unbroken.snapshots]
    assert 0 < len(points[0]) < len(points[1]) and points[1] != points[2] != points[3]
    faults = LIVES["postgres" if project.store else "sqlite"]
    assert Scenario(project).broken(unbroken, faults, seed=1) == [True] * 4
    if not project.store:
        another = Scenario(Folder(tmp_path_factory.mktemp("parts")))
        assert another.broken(unbroken, IN_PARTS, seed=1) == [True] * 4
