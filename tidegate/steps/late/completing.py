"""What `complete_when` means for the buckets that an audit reads again."""

from collections.abc import Mapping, Sequence

from tidegate.config.completeness import EXPECTED
from tidegate.config.site import Site
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import Entry
from tidegate.steps import completeness
from tidegate.steps.completeness import Answers
from tidegate.store import Store, StreamRecord


def ask(
    site: Site, record: StreamRecord, entries: Sequence[Entry], now: float, *, repairs: bool
) -> Answers:
    """Ask, before the read, about the partial buckets, and about all that a repair may replace."""
    buckets = [Bucket(e.snap, e.start, e.end) for e in entries if repairs or e.unmet]
    marked = {entry.snap for entry in entries if entry.unmet}
    return completeness.ask(site, record.config, buckets, now, marked)


def unmet(
    store: Store,
    record: StreamRecord,
    asked: Answers,
    entries: Sequence[Entry],
    rows: Mapping[int, int],
    now: float,
) -> dict[int, str]:
    """Return, by snap, what the buckets lack of `complete_when` in a new read."""
    if (condition := record.config.complete_when) and condition.rows == EXPECTED:
        # One that was published whole, however low, is not held to today's band.
        entries = [entry for entry in entries if entry.unmet or not entry.rows]
    buckets = [Bucket(e.snap, e.start, e.end) for e in entries]
    answers = completeness.answers(store, record, asked, buckets, rows, now)
    return {snap: answer.why for snap, answer in answers.items() if not answer.met}


def being_rewritten(asked: Answers, entries: Sequence[Entry], rows: Mapping[int, int]) -> set[int]:
    """Return the complete buckets that have lost rows and their producer's word. They stay."""
    withdrawn = (e for e in entries if e.snap in asked and not asked[e.snap].met)
    return {e.snap for e in withdrawn if not e.unmet and rows.get(e.snap, 0) < e.rows}
