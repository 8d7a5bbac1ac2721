"""The accuracy of bands for buckets shorter than a day, and the choice of their constants.

    python -m benchmarks.short_thresholds FOLDER [--choose]

docs/thresholds.md gives the method and the folder's layout.
"""

import argparse
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.servers import KINDS, servers, skewed_sums
from benchmarks.thresholds import (
    FAULTS,
    NAB_WARM_UP,
    Series,
    day_ahead,
    events,
    f_score,
    nab_series,
    tidegate,
)
from tidegate.steps.incidents.anomalies import is_slight_count
from tidegate.thresholds import envelope, forecast, short
from tidegate.thresholds.model import walk

WARM_UP, DRAWS, CANDIDATES, FOLDS = 14 * 24, 12, 60, 5
# False alarms per 100 hours that a set of constants may raise: under four hours a month.
BUDGET = 0.5
CHOICES = {
    (forecast, "POOLED"): (0.0, 0.5, 0.7),
    (short, "UNEXPLAINED"): (0.15, 0.25, 0.35),
    (short, "GROSS"): (1.5, 1.6, 1.7),
    (short, "FEWEST"): (2.75, 3.0, 3.5),
    (short, "COUNT_GROSS"): (1.5, 1.55, 1.6, 1.7),
    (short, "COUNT_FEWEST"): (2.25, 2.5, 2.75),
    (short, "COUNT_NOISY"): (0.3, 0.35),
    (short, "HABIT"): (1.0, 1.3),
    (envelope, "DEVIATIONS"): (4.5, 5.0, 6.0),
    (envelope, "MEMORY"): (8, 14),
    (envelope, "MARGIN"): (0.1, 0.2, 0.4),
}


def flagged(series: Series, values: np.ndarray, start: int) -> np.ndarray:
    band = walk(series.times, values, start, country=series.country)
    return (values[:, start:] < band.lower) | (values[:, start:] > band.upper)


def hour_ahead(series: Series, windows: list) -> tuple[int, int, int]:
    return events(flagged(series, series.values[None], NAB_WARM_UP)[0], windows)


def hourly_series(folder: Path) -> Iterator[tuple[str, Series]]:
    for name, rows in pd.read_parquet(folder / "hourly.parquet").groupby("series"):
        country = next(iter(rows["country"].dropna()), None)
        yield name, Series(rows["ts"].to_numpy(), rows["value"].to_numpy(), 24, country)


def spoiled(name: str, series: Series, hours: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the series with faults of so many hours, and each fault's factor where it begins."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    live = WARM_UP + np.flatnonzero(series.values[WARM_UP:] > 0)
    size = len(FAULTS) * max(1, round(len(live) / 1000))
    factors = np.ones((DRAWS, len(series.times)))
    for row in factors:
        row[rng.choice(live, size, replace=False)] = np.resize(FAULTS, size)
    values = series.values * np.prod([np.roll(factors, n, axis=1) for n in range(hours)], axis=0)
    if not (series.values % 1 > 0).any():  # a halved count is still a count
        values = values.round()
    return values, factors[:, WARM_UP:]


def faults(name: str, series: Series) -> list[float]:
    """The recall of each of `FAULTS`, and false alarms per 100 clean hours."""
    values, factors = spoiled(name, series)
    flags = flagged(series, values, WARM_UP)
    clean = (factors == 1) & ~np.isnan(values[:, WARM_UP:])
    return [*(flags[factors == fault].mean() for fault in FAULTS), 100 * flags[clean].mean()]


def paging(series: Series, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hours whose anomaly opens an incident, and those whose anomaly is part of one."""
    band, values = walk(series.times, values, WARM_UP, country=series.country), values[:, WARM_UP:]
    flags, columns = (values < band.lower) | (values > band.upper), {"value": values, **vars(band)}
    opens, counts = np.zeros_like(flags), np.zeros_like(flags)
    for row, hour in np.argwhere(flags):
        is_open = counts[row, max(hour - 3, 0) : hour].any()
        again = flags[row, max(hour - 2, 0) : hour].any()
        point = {name: column[row, hour] for name, column in columns.items()}
        is_slight = point["value"] % 1 == 0 and is_slight_count(point)
        counts[row, hour] = is_open or again or not is_slight
        opens[row, hour] = counts[row, hour] and not is_open
    return opens, counts


def incidents(name: str, series: Series) -> list[float]:
    """False incidents in 30 days, and the share of faults of one and three hours that are one."""
    opens, _ = paging(series, series.values[None])
    found = [30 * 24 * opens.sum() / np.isfinite(series.values[WARM_UP:]).sum()]
    for hours in (1, 3):
        values, factors = spoiled(name, series, hours)
        _, counts = paging(series, values)
        paged = np.any([np.roll(counts, -n, axis=1) for n in range(hours)], axis=0)
        found.append(paged[factors != 1].mean())
    return found


def describe(nab: list, hourly: list) -> str:
    """`nab` has each series' events an hour ahead and a day ahead, and `hourly` its `faults`."""
    near, far = f_score(np.swapaxes(nab, 0, 1))
    *recalls, alarms = np.mean(hourly, axis=0)
    return (
        f"NAB F1 {near:.2f} an hour ahead and {far:.2f} a day ahead; hourly recall"
        f" {np.mean(recalls):.3f} {np.round(recalls, 2)}, {alarms:.2f} false alarms per 100"
    )


def both_ways(series: Series, windows: list) -> tuple:
    return hour_ahead(series, windows), day_ahead(tidegate, series, windows)


@contextmanager
def constants(candidate: dict) -> Iterator[None]:
    with ExitStack() as stack:
        for (module, name), value in candidate.items():
            stack.enter_context(patch.object(module, name, value))
        yield


def choose(nab: list, hourly: list) -> None:
    """Scores each series with the constants that did best without its fold, or its family."""
    rng = np.random.default_rng(0)
    candidates = [{k: rng.choice(v).item() for k, v in CHOICES.items()} for _ in range(CANDIDATES)]
    counts, rates = np.empty((CANDIDATES, len(nab), 3)), np.empty((CANDIDATES, len(hourly), 4))
    for i, candidate in enumerate(candidates):
        with constants(candidate):
            counts[i] = [hour_ahead(*case[1:]) for case in nab]
            rates[i] = [faults(*case) for case in hourly]

    def best(kept: np.ndarray) -> int:
        found = rates[:, kept[len(nab) :]].mean(axis=1)
        merit = f_score(counts[:, kept[: len(nab)]]) + found[:, :3].mean(axis=1)
        return int((merit - (found[:, 3] > BUDGET)).argmax())

    names = [case[0] for case in nab + hourly]
    groupings = {
        "series": rng.permutation(len(names)) % FOLDS,
        "family": np.array([name.partition("/")[0] for name in names]),
    }
    for title, groups in groupings.items():
        picks, held_out = [best(groups != group) for group in groups], []
        for pick, case in zip(picks, nab, strict=False):
            with constants(candidates[pick]):
                held_out.append(both_ways(*case[1:]))
        found = rates[picks[len(nab) :], range(len(hourly))]
        print(f"by {title}:", describe(held_out, found))
        families = groupings["family"][len(nab) :]
        for family in np.unique(families):
            *recalls, alarms = found[families == family].mean(axis=0)
            print(f"  {family}: recall {np.mean(recalls):.3f}, {alarms:.2f} false alarms per 100")
    print("least, median and most NAB F1:", np.quantile(f_score(counts), [0, 0.5, 1]).round(2))
    chosen = candidates[best(np.ones(len(names), dtype=bool))]
    print("best on all:", {name: value for (_, name), value in chosen.items()})


def report(nab: list, hourly: list) -> None:
    rates = [faults(*case) for case in hourly]
    for (name, _), (*recalls, alarms) in zip(hourly, rates, strict=True):
        print(f"{name}: recall {np.mean(recalls):.2f}, {alarms:.2f} false alarms per 100")
    print("fitted:", describe([both_ways(*case[1:]) for case in nab], rates))
    false, brief, lasting = np.mean([incidents(*case) for case in hourly], axis=0)
    print(f"{false:.2f} false incidents in 30 days")
    print(f"an incident for {brief:.3f} of faults of an hour, and {lasting:.3f} of those of three")
    for kind in KINDS:
        times, values = servers(kind, series=20, days=31)
        flags = flagged(Series(times, values[0], 24), values, NAB_WARM_UP)
        false = np.mean([events(row, [])[2] for row in flags])
        print(f"synthetic {kind}: {false:.1f} false events in four weeks")
    for rows in (10, 30, 100, 300):
        times, values = skewed_sums(rows, series=40, days=42)
        false = flagged(Series(times, values[0], 24), values, 0).sum(axis=1).mean()
        print(f"sums of {rows} skewed values: {false:.1f} false alarms in six weeks")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--choose", action="store_true", help="cross-validate the constants")
    options = parser.parse_args()
    for name in ("hourly.parquet", "nab_hourly.parquet", "nab_labels.json"):
        if not (options.folder / name).is_file():
            parser.error(f"{options.folder} has no {name}")
    run = choose if options.choose else report
    run(list(nab_series(options.folder)), list(hourly_series(options.folder)))


if __name__ == "__main__":
    main()
