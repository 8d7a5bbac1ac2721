"""One tick's source: a bounded splittable DoFn that polls each stream, and the parts' reads."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial
from itertools import count, takewhile
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.transforms.window import TimestampedValue

from tidegate.clock import Clock
from tidegate.config.fields import is_url
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.rules.branches import SHARDS, branch_of
from tidegate.rules.gathering import PartRef
from tidegate.rules.policy import Policy
from tidegate.rules.readings import Reading
from tidegate.sources import files_key, may_have_parts, sharing_files
from tidegate.steps import live, live_parts
from tidegate.steps.live import Poll
from tidegate.steps.shards import AT_ONCE
from tidegate.steps.sourcing import Sources
from tidegate.store import Store, StreamRecord, streams
from tidegate.store.retries import with_store
from tidegate.transforms import offers
from tidegate.transforms.chunks import spread
from tidegate.transforms.poll import PARTS


class Group(NamedTuple):
    """Streams that read the same files, or else just one."""

    stream_ids: list[int]
    local: bool
    """Whether the files are on the worker's disk."""
    spread: bool


def groups_of(records: Sequence[StreamRecord]) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for record in records:
        path = record.config.path
        key = files_key(record.config) if path else record.id
        new = Group([], bool(path and not is_url(path)), may_have_parts(record.config))
        groups.setdefault(key, new).stream_ids.append(record.id)
    return list(groups.values())


class GroupRestrictions(beam.RestrictionProvider):
    """A restriction is a range of positions in a list of groups."""

    def initial_restriction(self, groups: list[Group]) -> OffsetRange:
        return OffsetRange(0, len(groups))

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def split(self, groups: list[Group], restriction: OffsetRange) -> Iterator[OffsetRange]:
        yield from restriction.split(max(4 * AT_ONCE, restriction.size() // SHARDS))

    def restriction_size(self, groups: list[Group], restriction: OffsetRange) -> int:
        return int(restriction.size())


_GROUPS = beam.DoFn.RestrictionParam(GroupRestrictions())


class PollOnceFn(beam.DoFn):
    """Polls groups side by side, as a poll mostly waits for a warehouse.

    The next group is claimed only once there is room for it, so the rest can still be split off.
    """

    def __init__(self, site: Site, clock: Clock) -> None:
        super().__init__()
        self._site, self._clock = site, clock

    def setup(self) -> None:
        self._sources = Sources(self._site)

    def process(self, groups: list[Group], tracker: Any = _GROUPS) -> Iterator[Any]:
        running: set[Future[list[Poll]]] = set()
        with ThreadPoolExecutor(AT_ONCE, "tidegate-poll") as pool:
            for n in takewhile(tracker.try_claim, count(tracker.current_restriction().start)):
                if (group := groups[n]).local:
                    # It waits for nothing, and threads would only compete for the interpreter.
                    yield from self._offer(self._poll(group))
                    continue
                running.add(pool.submit(self._poll, group))
                if len(running) == AT_ONCE:
                    running.remove(finished := next(as_completed(running)))
                    yield from self._offer(finished.result())
            for finished in as_completed(running):
                yield from self._offer(finished.result())

    def teardown(self) -> None:
        self._sources.close()

    def _poll(self, group: Group) -> list[Poll]:
        stream_ids, _, spread = group

        def poll(stream_id: int, store: Store) -> Poll | None:
            return live.poll(self._sources, store, stream_id, self._clock.now(), spread=spread)

        def configs(store: Store) -> list[StreamConfig]:
            records = [streams.get(store, stream_id) for stream_id in stream_ids]
            found = [record.config for record in records if record]
            # One may have changed since the graph was built.
            return found if len(set(map(files_key, found))) == 1 else []

        with sharing_files(with_store(self._site, configs) if stream_ids[1:] else []):
            polls = [with_store(self._site, partial(poll, each)) for each in stream_ids]
        return [each for each in polls if each]

    def _offer(self, polls: Sequence[Poll]) -> Iterator[Any]:
        together = defaultdict(list)
        for poll in polls:
            policy = poll.after.record.config.policy
            for reading in offers.offered(poll):
                yield TimestampedValue(reading, offers.just_before_due(policy, reading.snap))
            for place, ref in poll.parts.items():
                together[place].append(ref)
        yield from (beam.pvalue.TaggedOutput(PARTS, refs) for refs in together.values())


class ReadPartsFn(beam.DoFn):
    """Reads and stores parts that have the same files, and stamps each report for its window."""

    def __init__(self, site: Site, branches: dict[int, Policy]) -> None:
        super().__init__()
        self._site, self._branches = site, branches

    def process(self, parts: Any) -> Iterator[PartRef]:
        for report in live_parts.read_parts(self._site, parts):
            branch = self._branches[report.stream]
            yield TimestampedValue(report, offers.just_before_due(branch, report.snap))


def poll_once(
    pipeline: beam.Pipeline,
    site: Site,
    clock: Clock,
    records: Sequence[StreamRecord],
    workers: bool,
) -> tuple[dict[Policy, beam.PCollection], dict[Policy, beam.PCollection]]:
    """Poll these streams once. Return by branch what `poll_for_ever` does: readings, and reports.

    One step polls for all branches, so that their streams can share files.
    """
    polled = (
        pipeline
        | "Due streams" >> beam.Create([groups_of(records)], reshuffle=False)
        | "PollOnce" >> beam.ParDo(PollOnceFn(site, clock)).with_outputs(PARTS)
    )
    # Flink cannot pass a list through a Reshuffle in Beam's coder for lists.
    polled[None].element_type, polled[PARTS].element_type = Reading, beam.typehints.Any
    branches = {record.id: branch_of(record.config.policy) for record in records}
    readings = _by_branch(polled[None], "Readings", branches)
    if not (branches := {r.id: branches[r.id] for r in records if may_have_parts(r.config)}):
        return readings, {}
    reader = beam.ParDo(ReadPartsFn(site, branches))
    reports = spread(polled[PARTS], "parts", workers) | "ReadPart" >> reader
    return readings, _by_branch(reports, "Reports", branches)


def _by_branch(
    elements: beam.PCollection, name: str, branches: dict[int, Policy]
) -> dict[Policy, beam.PCollection]:
    numbers = {branch: n for n, branch in enumerate(dict.fromkeys(branches.values()))}
    by_stream = {stream_id: numbers[branch] for stream_id, branch in branches.items()}
    outputs = elements | f"{name} by branch" >> beam.Partition(_branch, len(numbers), by_stream)
    for output in outputs:
        output.element_type = elements.element_type
    return {branch: outputs[n] for branch, n in numbers.items()}


def _branch(element: Any, _: int, by_stream: dict[int, int]) -> int:
    return by_stream[int(element.stream)]
