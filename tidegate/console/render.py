"""The templates, and how they spell numbers and times."""

from collections.abc import Sequence
from datetime import datetime, time
from functools import cache
from importlib.resources import files
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined

from tidegate.client.views.overview import RECENT_BUCKETS
from tidegate.client.views.series import label_of
from tidegate.clock import utc
from tidegate.config.stream import StreamConfig
from tidegate.redaction import redact
from tidegate.rules.durations import DAY, HOUR, MINUTE, format_duration
from tidegate.steps.late.advice import Step

STYLES, SCRIPTS = ("uplot.css", "pages.css"), ("uplot.js", "charts.js")


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def static(name: str) -> str:
    return (files("tidegate.console") / "static" / name).read_text("utf-8")


def stream_url(name: str, page: str = "", **query: object) -> str:
    given = urlencode({key: value for key, value in query.items() if value})
    return f"/streams/{quote(name, safe='')}{page and '/'}{page}{given and '?'}{given}"


def number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if abs(value) >= 1e15 or 0 < abs(value) < 1:
        return f"{value:.3g}"
    digits = 0 if abs(value) >= 10_000 else 1 if abs(value) >= 100 else 2
    return f"{value:,.{digits}f}".rstrip("0").rstrip(".") if digits else f"{value:,.0f}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(share * 1000 + 1e-9) / 10:g}%"


def roughly(seconds: float) -> str:
    """Spell a duration in its two largest units."""
    unit = HOUR if seconds >= DAY else MINUTE if seconds >= HOUR else 1
    return format_duration(seconds // unit * unit)


def moment(when: datetime | float, zone: str) -> str:
    local = _local(when, zone)
    clock = "" if local.time() == time() else " %H:%M:%S" if local.second else " %H:%M"
    return local.strftime(f"%Y-%m-%d{clock}")


def between(start: datetime | float, end: datetime | float, zone: str) -> str:
    """Spell a half-open range. One of whole days names its last day, not the day after."""
    first, stop = _local(start, zone), _local(end, zone)
    clock = "%H:%M:%S" if first.second or stop.second else "%H:%M"
    if first.time() == stop.time() == time():
        last = _local(stop.timestamp() - 1, zone).date()
        return str(last) if last == first.date() else f"{first.date()} to {last}"
    day = "" if first.date() == stop.date() else f"{stop.date()} "
    return f"{first.date()} {first:{clock}} to {day}{stop:{clock}}"


def _local(when: datetime | float, zone: str) -> datetime:
    return (when if isinstance(when, datetime) else utc(when)).astimezone(ZoneInfo(zone))


def _source(stream: StreamConfig) -> str:
    """Name the source without the server's folders, which a shared report should not give away."""
    if stream.path:
        return stream.path if "://" in stream.path else stream.path.rstrip("/").rpartition("/")[2]
    what = stream.table or stream.subscription or stream.topic or "a query"
    return f"{what} on {stream.connection}"


def _curve(steps: Sequence[Step]) -> dict[str, object]:
    return {
        "seconds": [step.delay_seconds for step in steps],
        "labels": [roughly(step.delay_seconds) for step in steps],
        "rows": [100 * step.row_share for step in steps],
        "buckets": [100 * step.bucket_share for step in steps],
    }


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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(
        {function.__name__: function for function in (number, counted, percent, roughly, moment)},
        duration=format_duration,
        source=_source,
        label=label_of,
        curve=_curve,
        fields=vars,
        redact=redact,
    )
    environment.globals.update(
        between=between, stream_url=stream_url, RECENT_BUCKETS=RECENT_BUCKETS
    )
    return environment
