"""Verdicts and muted periods."""

import pytest

from tests.scoring.support import CYCLE, NOW, Given
from tidegate.steps.scoring import verdicts
from tidegate.store import mutes, pruning
from tidegate.store import verdicts as stored

WEEK = [100, 101, 99, 100, 102, 40, 41]


def weeks(count, **changed):
    values = WEEK * count
    for at, value in changed.items():
        values[int(at[1:])] = value
    return values


def test_a_dismissed_value_is_normal_at_like_slots_and_a_much_larger_one_is_not(tmp_path):
    given = Given(tmp_path, detect=True).add(weeks(10, _42=150, _49=152, _52=150, _54=150, _63=300))
    assert given.flagged() == [42, 49, 52, 54, 63]
    assert given.say("dismissed", 42).flagged() == [54, 63]
    assert given.add([150]).flagged() == [54, 63]


def test_a_dismissal_holds_for_its_own_series_and_hour(tmp_path):
    calm = CYCLE[:24] * 10
    spiky = [*calm, *(300 if n in (3, 27, 39) else 100 for n in range(48))]
    given = Given(tmp_path, interval="1h", detect=True, dimensions=["shop"])
    given.add(a=spiky[:250], b=[*calm, *CYCLE[:10]]).say("dismissed", 243)
    assert given.add(a=spiky[250:], b=spiky[250:]).flagged() == [267, 279, 279]


def test_a_dismissed_dip_hides_no_outage_and_a_dismissed_outage_none_on_other_days(tmp_path):
    given = Given(tmp_path, detect=True, metrics=["sum(a)"])
    given.add(weeks(12, _42=10, _49=None, _64=None, _71=None, _80=None))
    assert given.say("dismissed", 42, 64).flagged() == [49, 80]


def test_a_dismissal_does_not_move_a_fixed_bound(tmp_path):
    given = Given(tmp_path, detect={"max": 5}).add([9, 9])
    assert given.say("dismissed", 0).flagged() == [1]


@pytest.mark.parametrize("metric", ["row_count", "sum(a)"])
def test_a_confirmed_outage_does_not_become_the_new_normal(tmp_path, metric):
    given = Given(tmp_path, detect=True, metrics=[metric]).add([*CYCLE * 2, *[30] * 25, *CYCLE[:3]])
    assert 84 not in given.flagged()
    assert given.say("confirmed", 60).flagged() == list(range(60, 85))


def test_a_verdict_can_be_changed_and_goes_with_its_bucket(tmp_path):
    given = Given(tmp_path, detect=True).add([*CYCLE, 150, 100])
    assert given.say("dismissed", 30).flagged() == []
    named = [(given.snap(30), "row_count", "{}"), (given.snap(31), "row_count", "{}")]
    verdicts.record(given.store, given.record, "confirmed", named)
    assert given.score().flagged() == [30]
    assert list(stored.load(given.store, given.record.id)) == named[:1]
    pruning.remove_buckets(given.store, given.record, given.snap(31), NOW)
    assert stored.load(given.store, given.record.id) == {}


@pytest.mark.parametrize("how", ["file", "command"])
def test_a_muted_sale_is_not_learnt(tmp_path, how):
    given = Given(tmp_path, detect=True).add([*CYCLE, *[300] * 20, *CYCLE[:3]])
    assert 50 in given.flagged() or given.points()[50]["upper"] > 200
    if how == "file":
        given.configure(mute=[{"start": "2024-01-31", "end": "2024-02-19", "reason": "sale"}])
    else:
        start, until = (given.stream.policy.bucket(given.snap(n)).start for n in (30, 50))
        mutes.replace(given.store, given.record.id, [mutes.Mute(start, until)])
        stored.rescore(given.store, given.record, given.snap(30))
    assert given.score().flagged() == list(range(30, 50))
    assert given.points()[50]["upper"] < 150
