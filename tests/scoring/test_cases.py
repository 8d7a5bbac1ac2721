"""Faults that other detectors have, through the command line."""

from datetime import date, timedelta

import pytest

CASES = {
    "a point trains its own band": ([99, 100, 101] * 9 + [99], [125, 100, 101, 99, 125], [28, 32]),
    "flat history hides an outage": ([100] * 30, [0], [30]),
}


def day(number):
    return str(date(2024, 3, 1) + timedelta(days=number))


@pytest.mark.parametrize("lane", ["backfill", "live"])
@pytest.mark.parametrize(("usual", "then", "alerts"), CASES.values(), ids=CASES)
def test_it_alerts(project, lane, usual, then, alerts):
    counts = [*usual, *then]
    rows = [f"{day(n)}T12:00:00" for n, count in enumerate(counts) for _ in range(count)]
    project.write("rows.csv", "ts", *rows)
    project.stream(interval="1d", history_start=day(0), detect={"sensitivity": "medium"})
    # An empty day becomes a gap a day after it is due.
    end = len(counts) + (not counts[-1])
    project.run("backfill", now=day(end if lane == "backfill" else len(usual)))
    for number in range(len(usual) + 1, end + 1) if lane == "live" else ():
        project.collect(day(number))
    found = [(point["start"][:10], point["value"]) for point in project.rows("anomalies")]
    assert found == [(day(number), counts[number]) for number in alerts]
