"""How pages spell numbers, times, names and messages."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

from markupsafe import Markup

from tidegate.clock import utc
from tidegate.rules.durations import DAY, HOUR, MINUTE, format_duration
from tidegate.rules.phrases import repeats, utc_offset

_USUAL_DIGITS, _MOST_DIGITS = 4, 17
_UNITS = {"year": 365 * DAY, "month": 30 * DAY, "day": DAY, "hour": HOUR, "minute": MINUTE}
_LONGEST_WORD, _LONGEST_LABEL, _AROUND_DIFFERENCE = 20, 80, 16
# A time that is quoted, or part of a path, is the user's own text.
_INSTANT = r"(?<![^\s(])\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?Z(?![\w/])"
_FOLDERS = r"(?:file://|(?<![^\s'\"`(\[=,]))/(?:[^\s/'\"`]+/)+(?=[^\s'\"`])"
# So are a series' values, and those of a failed `new_values`. A long one is cut short.
_VALUES = r'="(?:[^"\\]|\\.)*["\N{HORIZONTAL ELLIPSIS}]| has had .*? since(?= \d{4}-)'
_PHRASE = re.compile(rf"{_VALUES}|`(?P<code>[^`]*)(?:`|(?<=…)$)|(?P<instant>{_INSTANT})")
_PATH = re.compile(rf"(?P<kept>{_VALUES})|{_FOLDERS}")


def number(value: float | None, digits: int = _USUAL_DIGITS) -> str:
    """Keep so many significant digits, and all that stand before the point."""
    if value is None:
        return "\N{EN DASH}"
    if value and not 1e-12 <= abs(value) < 1e21:
        return f"{value:.{digits}g}"
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return f"{Decimal(f'{value or 0:.{digits}g}'):,f}"


def digits_apart(*values: float | None) -> int:
    """Return how many digits it takes for the values that differ to look different."""
    known = {value for value in values if value is not None}
    tried = range(_USUAL_DIGITS, _MOST_DIGITS)
    return next((n for n in tried if len({number(v, n) for v in known}) == len(known)), tried.stop)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def roughly(seconds: float) -> str:
    """Spell a duration in its two largest units."""
    unit = HOUR if seconds >= DAY else MINUTE if seconds >= HOUR else 1
    return format_duration(seconds // unit * unit)


def spoken(seconds: float) -> str:
    """Spell a duration in words, by the largest unit that fits twice."""
    unit = next((name for name, size in _UNITS.items() if seconds >= 2 * size), "second")
    return counted(int(seconds // _UNITS.get(unit, 1)), unit)


def local(when: datetime | float, zone: str) -> datetime:
    return (when if isinstance(when, datetime) else utc(when)).astimezone(ZoneInfo(zone))


def moment(when: datetime | float, zone: str) -> str:
    at = local(when, zone)
    return str(at.date()) if at.time() == time() and not repeats(at) else _in_full(at)


@lru_cache(maxsize=4096)
def between(start: float, end: float, zone: str) -> str:
    """Spell a half-open range. One of whole days names its last day, not the day after."""
    first, stop = local(start, zone), local(end, zone)
    if first.time() == stop.time() == time() and not (first.fold or stop.fold):
        last = local(stop.timestamp() - 1, zone).date()
        return str(last) if last == first.date() else f"{first.date()} to {last}"
    detail = bool(first.second or stop.second), repeats(first) or repeats(stop)
    day = "" if first.date() == stop.date() else f"{stop.date()} "
    return f"{first.date()} {_clock(first, *detail)} to {day}{_clock(stop, *detail)}"


def prose(message: str, zone: str) -> Markup:
    """Lay out a message that was written for a terminal: local times, and `code` as code."""
    parts, done = [], 0
    for found in _PHRASE.finditer(message):
        text = found[0]
        if found["code"] is not None:
            text = Markup("<code>{}</code>").format(found["code"])
        elif found["instant"]:
            with suppress(ValueError, OverflowError):
                text = _in_full(local(datetime.fromisoformat(text), zone))
        parts += [message[done : found.start()], text]
        done = found.end()
    return Markup().join([*parts, message[done:]])


def without_folders(message: str, base: str) -> str:
    """Leave only the last name of each local path. `base` is taken off first, spaces and all."""
    if base.startswith("/") and base != "/":
        message = re.sub(rf"(?<![\w.-])(?:file://)?{re.escape(base)}/", "", message)
    return _PATH.sub(r"\g<kept>", message)


def breakable(name: str) -> Markup:
    """Let a long name wrap between its words."""
    if all(len(word) <= _LONGEST_WORD for word in name.split()):
        return Markup.escape(name)
    return Markup("<wbr>").join(re.split(r"(?<=[_./])(?=\w)", name))


def abridged(label: str, others: Sequence[str]) -> str:
    """Cut a long label down to its start, and the places where it parts from each other one."""
    if len(label) <= _LONGEST_LABEL:
        return label
    kept = set(range(2 * _AROUND_DIFFERENCE))
    for other in others:
        at = next((i for i, letter in enumerate(label) if letter != other[i : i + 1]), len(label))
        kept.update(range(at - _AROUND_DIFFERENCE, at + _AROUND_DIFFERENCE))
    cut = "\N{HORIZONTAL ELLIPSIS}"
    return "".join(c if i in kept else cut if i - 1 in kept else "" for i, c in enumerate(label))


def _in_full(at: datetime) -> str:
    return f"{at.date()} {_clock(at, bool(at.second), repeats(at))}"


def _clock(at: datetime, seconds: bool, offset: bool) -> str:
    clock = f"{at:%H:%M:%S}" if seconds else f"{at:%H:%M}"
    return f"{clock} {utc_offset(at)}" if offset else clock
