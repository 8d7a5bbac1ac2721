"""The ledger at a glance: a strip of bucket states, and the runs of buckets that need a word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from math import ceil

from tidegate.client.listings import reason_of
from tidegate.rules import spans
from tidegate.rules.grid import Grid
from tidegate.rules.settle import Entry, State

UNREAD = "not read"
_LEAST_SHARE = 0.15
# A cell that stands for several buckets is named by the first of these that is among them.
_TELLING = (
    *("stale", State.GAP, State.WAITING, State.HELD),
    *("partial", "late", "anomaly", "revised", State.COLLECTED),
)


@dataclass(frozen=True)
class Cell:
    """Buckets that follow each other. `reason` is that of the first one in the shown state."""

    start: int
    end: int
    state: str
    buckets: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """How many are in each state."""
    rows: int = 0
    reason: str = ""

    @property
    def layers(self) -> list[tuple[str, float, float]]:
        """Each state's top and height, as shares. Even one bucket of many can be seen."""
        if len(self.counts) <= 1:
            return [(self.state, 0, 1)]
        sizes = [max(count / self.buckets, _LEAST_SHARE) for count in self.counts.values()]
        edges = pairwise(edge / sum(sizes) for edge in accumulate(sizes, initial=0.0))
        return [
            (state, round(top, 3), round(bottom - top, 3))
            for state, (top, bottom) in zip(self.counts, edges, strict=True)
        ]


def shown_state(entry: Entry) -> str:
    if entry.stale_at is not None:
        return "stale"
    if entry.partial and entry.state is State.COLLECTED:
        return "partial"
    if entry.state is not State.COLLECTED:
        return entry.state
    marks = {"late": entry.late_rows, "anomaly": entry.anomalies, "revised": entry.revision > 1}
    return next((name for name, applies in marks.items() if applies), entry.state)


def counts(entries: Sequence[Entry]) -> dict[str, int]:
    found = Counter(map(shown_state, entries))
    return {state: found[state] for state in reversed(_TELLING) if found[state]}


def unbroken(grid: Grid, entries: Sequence[Entry]) -> list[Sequence[Entry]]:
    """Cut the entries wherever buckets between them were never read."""
    pieces, first = [], 0
    for run in spans.runs(grid, (entry.snap for entry in entries)):
        size = spans.count(grid, [run])
        pieces.append(entries[first : first + size])
        first += size
    return pieces


def cells(grid: Grid, entries: Sequence[Entry], most: int) -> list[Cell]:
    """Return about `most` cells, with one for each stretch that was never read."""
    size = max(1, ceil(len(entries) / most))
    found: list[Cell] = []
    for piece in unbroken(grid, entries):
        if found:
            found.append(Cell(found[-1].end, piece[0].start, UNREAD))
        found += (_cell(piece[at : at + size]) for at in range(0, len(piece), size))
    return found


def unusual(grid: Grid, entries: Sequence[Entry]) -> list[Cell]:
    """Return the runs of buckets that were not simply collected, newest first."""

    def kind(entry: Entry) -> str | None:
        state = shown_state(entry)
        noted = entry.nonfinite or entry.incomplete or entry.revision != 1
        return state if noted or state not in (State.COLLECTED, "anomaly") else None

    pieces = unbroken(grid, entries)
    return [_cell(list(run)) for p in pieces for key, run in groupby(p, kind) if key][::-1]


def _cell(entries: Sequence[Entry]) -> Cell:
    found = counts(entries)
    state = next(reversed(found))
    telling = next(entry for entry in entries if shown_state(entry) == state)
    start, end, rows = entries[0].start, entries[-1].end, sum(entry.rows for entry in entries)
    return Cell(start, end, state, len(entries), found, rows, reason_of(telling))
