"""Where a live read's parts meet: in the window of its oldest bucket."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec

from tidegate.config.site import Site
from tidegate.rules.gathering import Gathering, PartRef
from tidegate.rules.policy import Policy
from tidegate.rules.readings import Reading
from tidegate.steps import live_parts
from tidegate.store.retries import with_store
from tidegate.transforms import offers
from tidegate.transforms.coders import JsonCoder
from tidegate.transforms.windows import polled_windows


class GatherFn(beam.DoFn):
    """Releases a stream's newest read once all its parts have reported.

    No trigger can say that, so every pane comes here. The state is the window's, and goes with it.
    """

    READ = ReadModifyWriteStateSpec("read", JsonCoder())
    _READ_PARAM = beam.DoFn.StateParam(READ)

    def process(
        self, pane: tuple[int, Iterable[PartRef]], state: Any = _READ_PARAM
    ) -> Iterator[PartRef]:
        gathering = Gathering(**(state.read() or {}))
        released = [whole for report in pane[1] if (whole := gathering.offer(report))]
        state.write(vars(gathering))
        yield from released


class FinishReadFn(beam.DoFn):
    """Merges a whole read's stored parts, stages its buckets, and offers them as a poll would."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self._site = site

    def process(self, whole: PartRef) -> Iterator[Reading]:
        site = self._site
        yield from offers.offered(with_store(site, lambda s: live_parts.finish(site, s, whole)))


class GatherReads(beam.PTransform):
    """Reports of parts go in, and each read that is whole comes out once, in its window.

    A retry's reports make late panes of the same window. Those after its expiry are dropped.
    """

    def __init__(self, branch: Policy) -> None:
        super().__init__()
        self._branch = branch

    def expand(self, reports: beam.PCollection) -> beam.PCollection:
        return (
            reports
            | "Window" >> polled_windows(self._branch)
            | "Key by stream" >> beam.Map(_by_stream)
            | "Fire" >> beam.GroupByKey()
            | "Gather" >> beam.ParDo(GatherFn())
        )


def _by_stream(report: PartRef) -> tuple[int, PartRef]:
    return report.stream, report
