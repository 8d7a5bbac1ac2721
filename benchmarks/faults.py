"""Strikes the product with many seeded faults, on SQLite and PostgreSQL, and counts survivals.

The struck stream has `early`, and must end up with the points of an unbroken one without it.

python -m benchmarks.faults [--faults 1000] [--seed 0] [--jobs 2]
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from math import ceil
from pathlib import Path

from tests.faults.scenario import (
    AT_ONCE,
    FAULTS,
    PHASES,
    Scenario,
    Unbroken,
    can_strike,
    unbroken_run,
)
from tests.support import servers
from tests.support.project import Folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="lives at a time")
    options = parser.parse_args()
    survived: Counter[tuple[str, str]] = Counter()
    at_once: Counter[str] = Counter()
    failed, seeds = 0, count(options.seed)
    with (
        tempfile.TemporaryDirectory() as root,
        servers.Postgres() as postgres,
        ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool,
    ):
        unbroken = unbroken_run(Path(root, "unbroken"))
        # A strike can miss, so further rounds make up the number.
        while (left := options.faults - survived.total() - failed) > 0:
            planned, lives = survived.copy(), {}
            for seed in islice(seeds, ceil(left / len(PHASES))):
                store = "PostgreSQL" if seed % 2 else "SQLite"
                so_far = Counter({fault: planned[fault, store] for fault in FAULTS})
                faults = _rarest(so_far, random.Random(seed))
                planned.update((fault, store) for fault in faults)
                url = postgres.url if seed % 2 else None
                lives[seed, store, *faults] = pool.submit(_live, root, url, unbroken, faults, seed)
            for (seed, store, *faults), life in lives.items():
                if error := life.exception():
                    failed += 1
                    print(f"FAILED on {store}, seed {seed}: {faults}", flush=True)
                    print("".join(traceback.format_exception(error.__cause__))[-1500:], flush=True)
                    continue
                for fault, shown in zip(faults, life.result(), strict=True):
                    survived[fault, store] += shown is not None
                    at_once[fault] += shown == AT_ONCE
                print(f"{survived.total()} survived, {failed} failed", file=sys.stderr, flush=True)
    print("| fault | survived on SQLite | on PostgreSQL | shown at once |\n|---|---|---|---|")
    for fault in FAULTS:
        cells = fault, survived[fault, "SQLite"], survived[fault, "PostgreSQL"], at_once[fault]
        print("|", " | ".join(map(str, cells)), "|")
    print(f"\n{survived.total()} faults survived. {failed} lives were wrong, or looked healthy.")
    return int(failed > 0)


def _live(root: str, server_url: str | None, unbroken: Unbroken, faults: list[str], seed: int):
    url = server_url and _database(server_url, f"life{seed}")
    return Scenario(Folder(Path(root, str(seed)), url)).broken(unbroken, faults, seed)


def _rarest(so_far: Counter[str], rng: random.Random) -> list[str]:
    """Give each phase the kind that has happened least, of those that can strike it."""
    chosen = {}
    for phase in rng.sample(PHASES, len(PHASES)):
        fitting = [fault for fault in FAULTS if can_strike(fault, phase)]
        chosen[phase] = min(fitting, key=lambda fault: (so_far[fault], rng.random()))
        so_far[chosen[phase]] += 1
    return [chosen[phase] for phase in PHASES]


def _database(server_url: str, name: str) -> str:
    import psycopg

    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"


if __name__ == "__main__":
    sys.exit(main())
