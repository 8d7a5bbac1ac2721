"""The console's first page: what needs someone now."""

from collections import Counter
from dataclasses import dataclass

from tidegate.client.health import Health
from tidegate.client.project import Project
from tidegate.client.views.finding import Page, Search, page_of
from tidegate.client.views.incidents import Case, cases
from tidegate.client.views.overview import Overview, Summary, overview, ranked, summaries

_MOST_INCIDENTS = 10


@dataclass(frozen=True)
class Front:
    incidents: Page[Case]
    incidents_elsewhere: int
    """How many open ones the search hides."""
    healths: Counter[Health]
    """Of the streams that the search finds."""
    streams: Page[Summary]
    overview: Overview
    """Of that page's streams."""
    tags: list[str]
    has_streams: bool


def front(project: Project, search: Search, health: Health | None, page: int) -> Front:
    everything, unresolved = ranked(summaries(project)), cases(project, only_open=True)
    found = [summary for summary in everything if search.finds_stream(summary.stream)]
    own = [case for case in unresolved if case.fits(search)]
    shown = page_of([summary for summary in found if health in (None, summary.health)], page)
    return Front(
        incidents=page_of(own, size=_MOST_INCIDENTS),
        incidents_elsewhere=len(unresolved) - len(own),
        healths=Counter(summary.health for summary in found),
        streams=shown,
        overview=overview(project, shown.rows),
        tags=sorted({tag for summary in everything for tag in summary.stream.tags}),
        has_streams=bool(everything),
    )
