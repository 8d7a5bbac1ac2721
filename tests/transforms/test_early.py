"""Early reads and estimates in a pipeline that has no store."""

import random
from dataclasses import replace
from datetime import timedelta

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_pipeline import TestPipeline
from apache_beam.testing.test_stream import TestStream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.window import TimestampedValue

from tests.transforms.rig import Script, at, brisk, hhmm, run
from tidegate import ConfigError
from tidegate.config.events import event_stream
from tidegate.metrics.fill import gap_frame
from tidegate.rules.settle import State
from tidegate.sources.events.intake import Intake
from tidegate.sources.events.versions import merger_of
from tidegate.steps.events import learning
from tidegate.steps.events.looking import Looker, LookerState
from tidegate.steps.events.pile import ListBag
from tidegate.steps.events.records import EventStream
from tidegate.steps.events.settling import END, reading_of
from tidegate.transforms import CollectEvents, Estimate, WindowByPolicy
from tidegate.transforms.coders import EstimateCoder

EARLY = {"interval": "1h", "delay": "3h", "early": ["15m", "2h"]}
MINUTE, HOUR = 60, 3600


class Runner:
    """Fires a looker's timers. A `lazy` one, as Flink, acts only when the watermark next moves."""

    def __init__(self, lazy=False, **settings):
        self.stream, self._lazy = event_stream(EARLY | settings, "test"), lazy
        self.state, self.bag, self.seen = LookerState(), ListBag(), []
        self._alarms, self._acts, self._watermark = {}, False, -END

    def batches(self, *events):
        pairs = [event if isinstance(event, tuple) else (event, {}) for event in events]
        micros = [at(time) * 1_000_000 for time, _ in pairs]
        return list(Intake(self.stream).take([event for _, event in pairs], micros))

    def add(self, *events):
        for batch in self.batches(*events):
            self._step(lambda looker, batch=batch: looker.take(batch))
        return self if self._lazy else self.to(self._watermark)

    def to(self, watermark):
        self._watermark = at(watermark)
        while True:
            due = {rung: time for rung, time in self._alarms.items() if time <= self._watermark}
            self._alarms = {rung: t for rung, t in self._alarms.items() if rung not in due}
            if self._acts:
                self._step(Looker.act)
            for rung, time in due.items():
                Looker(self.stream, self.state).hear(rung, time)
            acted, self._acts = self._acts, bool(due)
            if self._lazy or not (acted or due):
                return self

    def _step(self, step):
        before = self.state.rungs
        self.seen += step(Looker(self.stream, self.state, self.bag))
        if self.state.rungs != before:
            self._alarms |= dict(enumerate(self.state.rungs[:-1]))

    def reads(self):
        return [
            (hhmm(s.read.start), s.read.age_seconds / MINUTE, sum(s.frame["rows"].to_pylist()))
            for s in self.seen
        ]


def test_each_bucket_is_read_at_each_age_and_an_empty_one_saw_nothing():
    runner = Runner().add("10:10").to("11:14:59").add("10:20").to("11:15").add("10:30")
    runner.to("12:16:15").to("13:00").add("10:40", "12:10").to("13:15")
    assert runner.reads() == [
        ("10:00", 15, 2),
        ("11:00", 15, 0),
        ("10:00", 120, 3),
        ("12:00", 15, 1),
    ]
    assert {batch.snap for batch in runner.bag} == {at("13:00")}


@pytest.mark.parametrize(
    ("watermark", "reads"),
    [
        ("11:16:30", [("10:00", 16.5, 1)]),
        ("12:07", [("10:00", 67, 1)]),
        ("13:00", [("10:00", 120, 1), ("11:00", 60, 0)]),
        ("13:59", [("10:00", 179, 1), ("11:00", 119, 0), ("12:00", 59, 0)]),
        ("14:00", [("11:00", 120, 0), ("12:00", 60, 0)]),
        ("2031-01-01T00:10", [("21:00", 130, 0), ("22:00", 70, 0)]),
        (END, []),
    ],
)
def test_after_a_leap_only_the_latest_age_is_read_and_as_old_as_it_is(watermark, reads):
    assert Runner().add("10:10").to(watermark).reads() == reads


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_no_read_holds_an_event_that_came_after_its_age(seed, lazy):
    draw, runner, came = random.Random(seed), Runner(lazy), []
    now = at("10:00")
    runner.to(now)
    for _ in range(150):
        if draw.random() < 0.6:
            came.append((now, time := now - draw.randrange(4 * HOUR)))
            runner.add(time)
        runner.to(now := now + draw.choice([1, 1, 30, 60, 600, 900, 5000, 20_000]))
    assert len(runner.seen) > 20 and len({s.read.key for s in runner.seen}) == len(runner.seen)
    for seen in runner.seen:
        read, rows = seen.read, sum(seen.frame["rows"].to_pylist())
        own = [when - read.end for when, time in came if read.start <= time < read.end]
        assert (
            sum(a < read.age for a in own) <= rows <= sum(a <= read.age_seconds + 75 for a in own)
        )
        assert read.age <= read.age_seconds < {900: 7200, 7200: 10_800}[read.age]


def test_ages_that_are_seconds_apart_are_not_taken_for_each_other():
    runner = Runner(interval="1m", delay=9, early=[2, 4]).add(30)
    assert [(s.read.age, s.read.read_at) for s in runner.to(65).seen] == [(4, 65)]


def test_a_stray_time_neither_stops_the_reads_nor_is_kept():
    runner = Runner().add("2024-09-01T00:00", "10:10").to("11:15").add(0, "10:20").to("13:00")
    assert runner.reads() == [("10:00", 15, 1), ("10:00", 120, 2), ("11:00", 60, 0)]
    assert [batch.snap for batch in runner.bag] == [at("2024-09-01T01:00")]


def hours(runner, count, shops="ab"):
    """Yield reads and final values of buckets in which half of the rows take half an hour."""
    draw, stream = random.Random(1), runner.stream
    for end in range(at("11:00"), at("11:00") + count * HOUR, HOUR):
        halves = [
            [(end - 1, {"shop": shop}) for shop in shops for _ in range(draw.randint(18, 22))]
            for _ in range(2)
        ]
        runner.add(*halves[0]).to(end + 15 * MINUTE).add(*halves[1])
        yield runner.seen.pop()
        (whole,) = runner.batches(*halves[0], *halves[1])
        frame = merger_of(stream).finish(whole.totals, end).frame
        yield learning.final(stream, reading_of(EventStream(stream), end, end, State.HELD, frame))


def test_it_learns_from_its_own_reads_in_state_that_is_bounded(monkeypatch):
    monkeypatch.setattr(learning, "MOST_VALUES", 30_000)
    runner = Runner(delay="45m", early="15m", dimensions=["shop"], totals=True)
    past, added, found, sizes = ListBag(), 0, [], []
    for number, seen in enumerate(hours(runner, 45)):
        if number in (2, 88):
            found.append([*learning.estimates(runner.stream, seen, past)])
        added = learning.remember(runner.stream, seen, past, added)
        sizes.append(len(past))
    assert 40 <= max(sizes) <= 46
    assert {(e.seen > 0, e.estimate, e.lower, e.upper) for e in found[0]} == {(True, *[None] * 3)}
    assert sorted(e.dimensions.get("shop", "") for e in found[1]) == ["", "a", "b"]
    for each in found[1]:
        usual = 40 if each.dimensions else 80
        assert each.seen < each.lower < each.upper and abs(each.estimate / usual - 1) < 0.12
        assert EstimateCoder().decode(EstimateCoder().encode(each)) == each
    columns = {name: [each[name] for each in found[1]] for name in Estimate.SCHEMA.names}
    assert len(pa.table(columns, schema=Estimate.SCHEMA)) == 3


def morning():
    script = Script().watermark("10:00").add(("10:10", {"id": 1, "v": 1, "n": 5}))
    script.add(("10:10", {"id": 1, "v": 2, "n": 7})).watermark("11:15")
    script.add(("10:20", {"id": 2, "v": 1, "n": 1})).watermark("13:07")
    return script.add(("10:10", {"id": 1, "v": 3, "n": 2})).watermark("14:00")


@pytest.mark.parametrize(
    ("key", "seen"), [({}, (12, 13)), ({"unique_key": "id", "updated_column": "v"}, (7, 8))]
)
def test_estimates_are_an_output_of_their_own_and_change_no_other(key, seen):
    settings = {**EARLY, "metrics": ["sum(n)"], **key}
    ran = run(morning(), CollectEvents(**settings))
    without = run(morning(), CollectEvents(**settings | {"early": ()}))
    assert [(hhmm(e.start), e.age_seconds / MINUTE, e.seen) for e in ran["estimates"]] == [
        ("10:00", 15, seen[0]),
        ("10:00", 127, seen[1]),
        ("11:00", 67, 0),
        ("11:00", 120, 0),
        ("12:00", 60, 0),
    ]
    assert ran["points"] == without["points"] != []
    assert (ran["late"], ran.counters) == (without["late"], without.counters)


def test_a_user_can_assert_on_estimates_that_have_learnt():
    events = TestStream()
    for end in range(HOUR, 13 * HOUR, HOUR):
        events.add_elements([TimestampedValue({}, end - 1)] * 3).advance_watermark_to(end + 60)
        events.add_elements([TimestampedValue({}, end - 1)] * 3).advance_watermark_to(end + 600)
    options = PipelineOptions(["--streaming"])
    with brisk(), TestPipeline("BundleBasedDirectRunner", options) as pipeline:
        events = pipeline | events.advance_watermark_to_infinity()
        out = events | WindowByPolicy(interval="1h", delay="10m", early=timedelta(minutes=1))
        found = out.estimates | beam.Map(lambda each: (each.seen, each.estimate))
        assert_that(found, equal_to([(3, None)] * 8 + [(3, 6)] * 4))


def test_a_failure_to_estimate_is_counted_and_stops_no_point(monkeypatch):
    monkeypatch.setattr(learning, "estimated", lambda *_: 1 / 0)
    ran = run(Script().add("10:10").watermark("11:15"), CollectEvents(**EARLY))
    assert (len(ran["points"]), ran["estimates"], ran.counters["failed_reads"]) == (1, [], 1)


def test_an_outage_teaches_nothing_and_a_lost_bucket_is_listed():
    runner, past = Runner(delay="45m", early="15m", dimensions=["shop"]), ListBag()
    for number, seen in enumerate(hours(runner, 16)):
        is_lost = number // 2 in (12, 15)
        past.add(replace(seen, frame=gap_frame(runner.stream.parsed_metrics)) if is_lost else seen)
    usual, lost = ([*learning.estimates(runner.stream, past[n], past[:n])] for n in (28, 30))
    assert [30 < each.lower < each.upper < 50 for each in usual] == [True, True]
    assert [(each.dimensions["shop"], each.seen) for each in lost] == [("a", 0), ("b", 0)]


def test_ages_count_from_the_end_of_a_local_month():
    runner = Runner(interval="1mo", timezone="Europe/Berlin", delay="3d", early="1d")
    (seen,) = runner.add("2024-03-31T21:30").to("2024-04-01T22:00").to("2024-04-30T23:00").seen
    assert (seen.read.end, seen.read.age_seconds) == (at("2024-03-31T22:00"), 24 * HOUR)


def test_a_batch_has_no_estimates():
    ran = run([{"t": "2024-03-01T10:10Z"}], CollectEvents(**EARLY, timestamp="t"))
    assert (len(ran["points"]), ran["estimates"]) == (1, [])


def test_without_early_there_is_no_such_output_or_step_and_an_update_cannot_add_it():
    def built(**settings):
        pipeline = beam.Pipeline("BundleBasedDirectRunner")
        out = pipeline | TestStream() | CollectEvents(**EARLY | settings)
        return set(out), {
            name.split("/")[2] for name in pipeline.applied_labels if name.count("/") > 1
        }

    (outputs, steps), (more_outputs, more_steps) = built(early=()), built()
    assert more_outputs - outputs == {"estimates"}
    assert steps - more_steps == {"Combine [delay 3h]"}
    assert not [step for step in steps if "early" in step or "Estimate" in step]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"early": ["4h"]}, "early has the age 4h"),
        ({"early": [0]}, "above 0"),
        ({"early": "soon"}, "soon"),
        ({"complete_when": {"rows": 5}}, "Events take no complete_when"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        CollectEvents(**EARLY | settings)
