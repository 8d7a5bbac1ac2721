"""The templates, and what they may call."""

from functools import cache
from importlib.resources import files
from itertools import groupby
from textwrap import dedent
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from tidegate.client import wording
from tidegate.client.views.overview import RECENT_BUCKETS
from tidegate.client.views.series import label_of
from tidegate.client.views.strip import Cell
from tidegate.config.stream import StreamConfig
from tidegate.console import spelling
from tidegate.redaction import redact
from tidegate.rules import phrases
from tidegate.rules.durations import format_duration
from tidegate.steps.late.advice import Advice

STYLES = ("uplot.css", "pages.css")
_CHARTS = ("spelling", "plots", "marks", "series", "curve", "strip", "views")
SCRIPTS = ("uplot.js", *(f"charts/{name}.js" for name in _CHARTS))
_STATE_NAMES = {"late": "collected, with late rows", "anomaly": "collected, with anomalies"}


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def static(name: str) -> str:
    return (files("tidegate.console") / "static" / name).read_text("utf-8")


def stream_url(name: str, page: str = "", **query: object) -> str:
    return f"/streams/{quote(name, safe='')}{page and '/'}{page}{_query(query)}"


def _page_url(path: str, **query: object) -> str:
    return f"{path}{_query(query)}"


def _report_url(name: str, **query: object) -> str:
    return f"#stream-{quote(name, safe='')}{_query(query)}"


def _query(query: dict[str, object]) -> str:
    given = urlencode({key: value for key, value in query.items() if value})
    return given and f"?{given}"


@pass_context
def _message(context: Context, text: str, zone: str, most: int | None = None) -> Markup:
    """A report may be shared, so it does not give away the server's folders."""
    text = redact(text)
    if not context["served"]:
        text = spelling.without_folders(text, context["folder"])
    if most and len(text) > most:
        text = f"{text[:most].rsplit(' ', 1)[0]}\N{HORIZONTAL ELLIPSIS}"
    return spelling.prose(text, zone)


def _state_name(state: str) -> str:
    return _STATE_NAMES.get(state, state)


@pass_context
def _readout(context: Context, cell: Cell, zone: str) -> str:
    states = _state_name(cell.state)
    if cell.buckets > 1:
        states = "; ".join(f"{n:,} {_state_name(s)}" for s, n in reversed(cell.counts.items()))
    rows, reason = spelling.counted(cell.rows, "row") if cell.buckets else "", cell.reason
    # A page may have 30,000 cells, and few of their reasons hold a time or a path.
    if ":" in reason or "/" in reason:
        reason = _message(context, reason, zone).striptags()
    parts = f"{spelling.between(cell.start, cell.end, zone)}: {states}", rows, reason
    return " \N{MIDDLE DOT} ".join(filter(None, parts))


def _source(stream: StreamConfig) -> str:
    """Name the source without the server's folders."""
    if stream.path:
        remote = "://" in stream.path.removeprefix("file://")
        return stream.path if remote else stream.path.rstrip("/").rpartition("/")[2]
    what = stream.table or stream.subscription or stream.topic or "a query"
    return f"{what} on {stream.connection}"


def _curve(advice: Advice) -> dict[str, object]:
    steps = advice.completeness
    return {
        "seconds": [step.delay_seconds for step in steps],
        "labels": [spelling.roughly(step.delay_seconds) for step in steps],
        "rows": [100 * step.row_share for step in steps],
        "buckets": [100 * step.bucket_share for step in steps],
        "tips": [
            (
                f"Delay {format_duration(step.delay_seconds)}",
                f"{wording.percent(step.row_share)} of rows",
                f"{wording.percent(step.bucket_share)} of buckets are whole",
            )
            for step in steps
        ],
        "present": advice.present_delay_seconds,
        "advised": advice.delay_seconds,
    }


def _advice(advice: Advice) -> list[tuple[bool, str]]:
    """Return what `advise` prints, as passages, and whether each must keep its layout."""
    runs = groupby(wording.of_advice(advice), lambda line: not line or line.startswith(" "))
    passages = ((laid_out, "\n".join(lines).strip("\n")) for laid_out, lines in runs)
    return [(laid_out, dedent(text)) for laid_out, text in passages if text]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tidegate.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    as_json = {"separators": (",", ":"), "allow_nan": False, "default": vars}
    environment.policies["json.dumps_kwargs"] = as_json
    environment.filters.update(
        number=spelling.number,
        counted=spelling.counted,
        roughly=spelling.roughly,
        spoken=spelling.spoken,
        local=spelling.local,
        moment=spelling.moment,
        breakable=spelling.breakable,
        abridged=spelling.abridged,
        percent=wording.percent,
        duration=format_duration,
        message=_message,
        readout=_readout,
        state_name=_state_name,
        source=_source,
        label=label_of,
        curve=_curve,
        advice=_advice,
    )
    environment.globals.update(
        between=spelling.between,
        digits_apart=spelling.digits_apart,
        stream_url=stream_url,
        page_url=_page_url,
        cause_in_words=phrases.cause,
        report_url=_report_url,
        RECENT_BUCKETS=RECENT_BUCKETS,
        SCRIPTS=SCRIPTS,
    )
    return environment
