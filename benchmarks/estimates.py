"""How near `tidegate.estimates.estimate` comes to the final values of real series, and how fast.

    python -m benchmarks.estimates FOLDER

docs/estimates.md gives the folder's layout, and says which figures had no part in choosing the
model's constants.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tidegate import frames
from tidegate.config.file import parse_config
from tidegate.estimates import estimate
from tidegate.rules import settle
from tidegate.rules.lanes import Lane
from tidegate.rules.spans import END
from tidegate.steps import followup
from tidegate.store import early, estimates, open_store, publishing, registry, staging

LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])
HOUR, DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")
SERIES, MOST_SECONDS = 10_000, 5
NOW, READS = 1_700_000_000, 1_800
"""The store gets more reads than a stream of so many series learns from."""


@dataclass(frozen=True)
class Trial:
    """All but the step and the target count buckets."""

    step: np.timedelta64
    summed: int
    last_age: int
    scored: int
    warm_up: int
    stride: int
    target: float


TRIALS = {
    "hospitals": Trial(DAY, 7, 40, 29, 100, 1, 0.12),
    "dengue": Trial(7 * DAY, 1, 10, 4, 104, 1, 0.17),
    "flights": Trial(HOUR, 1, 12, 4, 28 * 24, 37, 0.08),
}


def history(folder: Path, name: str, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts, and each value by series, bucket and age."""
    wanted = [("set", "=", name), ("age", "<=", trial.last_age)]
    rows = pq.read_table(folder / "arrivals.parquet", filters=wanted)
    labels, series = np.unique(rows["series"].to_pylist(), return_inverse=True)
    times = rows["start"].to_numpy()
    buckets = (times - times.min()) // trial.step
    added = np.zeros((len(labels), buckets.max() + 1, trial.last_age + 1))
    np.add.at(added, (series, buckets, rows["age"].to_numpy()), rows["added"].to_numpy())
    single, ages = added.cumsum(2), np.arange(trial.last_age + 1)
    kept = np.arange(trial.summed - 1, single.shape[1])
    values = np.zeros_like(single[:, kept])
    for back in range(trial.summed):
        values += single[:, kept - back][..., np.minimum(ages + back, trial.last_age)]
    return times.min() + kept * trial.step, values


def loss(quantiles: np.ndarray, final: np.ndarray) -> np.ndarray:
    error = final - quantiles
    return np.maximum(LEVELS * error, (LEVELS - 1) * error).mean((1, 2))


def walk(starts: np.ndarray, values: np.ndarray, trial: Trial) -> np.ndarray:
    """By step and series: the loss, that of taking what has come as final, and the range's hold."""
    ages, results = np.arange(trial.last_age + 1), []
    for end in range(trial.warm_up + 1, len(starts) + 1, trial.stride):
        reached = np.arange(end)[::-1]
        seen = np.where(ages <= reached[:, None], values[:, :end], np.nan)
        newest = np.arange(end - trial.scored, end)
        found = estimate(starts[:end], ages * trial.step, seen, LEVELS)[:, newest]
        final, so_far = values[:, newest, -1:], values[:, newest, reached[newest], None]
        held = (found[..., :1] <= final) & (final <= found[..., -1:])
        results.append([loss(found, final), loss(so_far, final), held.mean((1, 2))])
    return np.array(results)


def figures(results: np.ndarray) -> tuple[float, float, float]:
    own, plain, held = results.mean(0)
    return own.sum() / plain.sum(), held.mean(), (own / plain).max()


def tick_seconds(minutes: list[int]) -> float:
    """Time the followers of a tick that published a bucket, and read one at each early age."""
    settings = {"path": "unread.csv", "timestamp": "ts", "interval": "1h", "dimensions": ["id"]}
    settings |= {"early": [f"{m}m" for m in minutes[:-1]], "delay": f"{minutes[-1]}m"}
    with tempfile.TemporaryDirectory() as folder:
        config = parse_config({"streams": {"s": settings}}, folder)
        stream, store = config.streams["s"], open_store(config.site)
        record, policy = registry.sync(store, stream, "file", NOW), stream.policy
        buckets = policy.buckets(record.live_first, NOW + READS // len(minutes) * 3600)
        now, dice = buckets[-1].end + stream.ages[0], np.random.default_rng(0)
        keys = frames.dimension_keys({"id": pa.array(range(SERIES))}, SERIES).sort()
        for hour, bucket in enumerate(buckets):
            rate = (50 + 40 * np.sin(hour * np.pi / 12)) / len(minutes)
            counts = dice.poisson(rate, (len(minutes), SERIES)).cumsum(0)
            for age, rows in zip(stream.ages, counts, strict=True):
                if (then := bucket.end + age) > now:
                    break
                columns = [np.full(SERIES, bucket.snap), keys, rows, rows]
                frame = pa.table(columns, schema=frames.schema(stream.metrics)).filter(rows > 0)
                if age == stream.due_age:
                    entry = settle.judge(policy, bucket, None, int(rows.sum()), then)
                    staging.stage_live(store, record, [entry], frame, then)
                    publishing.publish(store, record.id, Lane.LIVE, END, then)
                if age < stream.due_age or then < now:
                    kind = "gathered" if then < now else "early"
                    early.save(store, record, [(early.Read(*bucket, age, kind, then), frame)], then)
        began = time.process_time()
        errors = followup.follow_up(config.site, store, [record.id], now, rechecks=False).errors
        spent = time.process_time() - began
        made = estimates.listed(estimates.of_buckets(store, record.id))
        assert not errors and len(made.drop_null()) == SERIES * len(stream.early)
        return spent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder, met = parser.parse_args().folder, True
    for name, trial in TRIALS.items():
        results = walk(*history(folder, name, trial), trial)
        half = len(results) // 2
        parts = {"earlier": results[:half], "later": results[half:], "all": results}
        for label, part in parts.items():
            score, held, worst = figures(part)
            print(f"{name:10} {label:8} {score:.3f}, worst series {worst:.3f}, held {held:.1%}")
        score, held, worst = figures(results)
        met &= score <= trial.target and 0.9 <= held <= 0.98 and worst <= 1
    for minutes in ([15, 75, 135, 255, 435], list(range(60, 14 * 60, 60))):
        spent = tick_seconds(minutes)
        print(f"CPU for a tick of {SERIES:,} series with {len(minutes)} ages: {spent:.1f} s")
        met &= spent <= MOST_SECONDS
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
