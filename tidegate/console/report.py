"""`tidegate report`: the console's pages as one file that needs no server and no network."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from tidegate import objects
from tidegate.client.api import Client
from tidegate.client.views.detail import Choice, Limits, detail
from tidegate.client.views.finding import page_of
from tidegate.client.views.incidents import cases
from tidegate.client.views.overview import Summary, overview, summaries
from tidegate.config.fields import is_url
from tidegate.console.completeness import measure
from tidegate.console.render import SCRIPTS, STYLES, render, static
from tidegate.errors import TidegateError
from tidegate.steps.late.ranges import When

_MOST_STREAMS, _MOST_CHARTS, _MOST_SERIES, _MOST_INCIDENTS = 40, 120, 20, 25
# Nobody waits for a report as for a page, so it takes in a year of 5-minute buckets, or of
# 10,000 daily series.
_MOST_BUCKETS, _MOST_POINTS = 110_000, 4_000_000


def write_report(
    client: Client,
    path: str | PathLike[str],
    streams: Sequence[str] = (),
    *,
    since: When = None,
    until: When = None,
    completeness: bool = True,
) -> None:
    """Write the report on these streams, or on all. Only `completeness` may query a source."""
    project = client._project
    whole = overview(project, summaries(project, list(dict.fromkeys(streams))), since, until)
    incidents = [
        case
        for case in cases(project)
        if (not streams or case.concerns(*streams)) and case.overlaps(since, until)
    ]
    listed = page_of(incidents, size=_MOST_INCIDENTS)
    shown, choice = whole.summaries[:_MOST_STREAMS], Choice(since=since, until=until)
    sections = []
    for summary in shown:
        name, limits = summary.stream.name, _limits(summary, _MOST_CHARTS // len(shown))
        linked = [found.dimensions for found in whole.anomalies if found.stream == name]
        linked += [c.subject[1] for c in listed.rows if c.subject and c.concerns(name)]
        drawn = detail(project, summary, replace(choice, also=linked), limits)
        sections.append((*drawn, measure(client, name) if completeness else None))
    rows = [*(summary for summary, _, _ in sections), *whole.summaries[_MOST_STREAMS:]]
    style, script = ("\n".join(map(static, names)) for names in (STYLES, SCRIPTS))
    # The chart library's licence asks to travel with every copy.
    script = f"/* uPlot\n{static('uplot-LICENSE.txt')}*/\n{script}"
    page = render(
        "report.html",
        served=False,
        may_edit=False,
        overview=replace(whole, summaries=rows),
        cases=listed,
        sections=sections,
        choice=choice,
        in_report={s.stream.name: found.charts if found else {} for s, found, _ in sections},
        folder=project.site.base,
        now=project.clock.now(),
        style=style,
        script=script,
        icon=base64.b64encode(static("icon.svg").encode()).decode(),
        policy=(
            f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
    )
    target = str(path) if is_url(str(path)) else str(Path(path).absolute())
    try:
        objects.write_bytes(target, page.encode(errors="replace"))
    except OSError as error:
        raise TidegateError(f"Could not write {path}: {error.strerror or error}.") from None


def _limits(summary: Summary, charts: int) -> Limits:
    metrics = min(len(summary.stream.metrics), charts)
    series = min(_MOST_SERIES, charts // metrics)
    return Limits(_MOST_BUCKETS, _MOST_POINTS, metrics, series, series)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
