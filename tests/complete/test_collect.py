"""`complete_when`, through the commands."""

import pytest

DAY = "2024-03-01"
MARKED = {"path": "d/dt=%Y-%m-%d/h=%H/*.csv", "complete_when": {"marker": "_SUCCESS"}}


def at(clock):
    return f"{DAY}T{clock}:00Z"


def part(project, hour, rows, name="a"):
    project.write(f"d/dt={DAY}/h={hour:02}/{name}.csv", "ts", *[at(f"{hour:02}:30")] * rows)


def mark(project, hour):
    project.write(f"d/dt={DAY}/h={hour:02}/_SUCCESS")


def ledger(project):
    return [(b["state"], b["rows"], b["partial"]) for b in project.rows("buckets", "s")]


def start(project, **settings):
    """Create the stream, whose first bucket is then that of 10:00."""
    project.stream(**settings)
    project.collect(at("11:00"))


def test_a_bucket_waits_for_its_marker_and_holds_later_ones(project):
    part(project, 10, 2)
    start(project, **MARKED, backfill_policy=2)
    part(project, 11, 5)
    mark(project, 11)
    project.collect(at("12:00"))
    assert ledger(project) == [("waiting", 2, False), ("held", 5, False)]
    reason = project.rows("buckets", "s")[0]["reason"]
    assert f"there is no marker {project.path}/d/dt={DAY}/h=10/_SUCCESS" in reason
    assert project.values() == []

    part(project, 10, 6, "b")
    mark(project, 10)
    mark(project, 12)
    project.collect(at("13:00"))
    # An empty bucket with its marker has nothing to wait for.
    assert ledger(project) == [("collected", 8, False), ("collected", 5, False), ("gap", 0, False)]
