"""What the clock says about each bucket: its place in a cycle and a month, and its holidays."""

import difflib
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from tidegate.thresholds.windows import Floats, Ints, Mask, Slots

MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 604_800
MONTH = 2_629_746  # the Gregorian mean

# The model looks back at this many years. That takes room for Easter to move and for a band to
# form before it, and a little more so that neighbouring buckets can share a pass.
YEARS = 2
YEARS_NEED = (YEARS * 365 + 50) * DAY
_YEARS_USE = YEARS_NEED + 60 * DAY


def useful_history(step_seconds: float) -> int:
    """How many past buckets the model can use at this interval."""
    if not step_seconds > 0:
        raise ValueError(f"the interval must be positive, not {step_seconds} seconds")
    if step_seconds >= DAY:
        return max(156, math.ceil(_YEARS_USE / step_seconds))
    return min(12_000, math.ceil(26 * WEEK / step_seconds))


def first_year(step: int) -> int:
    """The last column that has no more than a year before it."""
    return 366 * DAY // step


def check_country(country: str | None) -> None:
    if country is not None:
        if not isinstance(country, str):
            raise ValueError(f"country must be a code such as 'US', not {country!r}")
        holiday_names(country, 2000)


@lru_cache(maxsize=1024)
def holiday_names(country: str, year: int) -> dict[int, list[str]]:
    """A year's public holidays in order, by days since 1970."""
    import holidays  # slow to import, and most streams name no country

    known = holidays.list_supported_countries()
    code, _, region = country.upper().partition("-")
    if code not in known or (region and region not in known[code]):
        names = [f"{code}-{name}" for name in known[code]] if code in known else list(known)
        near = difflib.get_close_matches(country.upper(), names, n=1, cutoff=0.75)
        hint = f"did you mean {near[0]!r}?" if near else "use an ISO code such as 'US' or 'DE-BY'"
        raise ValueError(f"unknown country {country!r}: {hint}")
    dates = holidays.country_holidays(code, subdiv=region or None, years=year)
    return {int(np.datetime64(day).astype(int)): dates.get_list(day) for day in sorted(dates)}


@dataclass(frozen=True)
class MonthPart:
    """Some days of every month, and the ways to count them: by date or by working day."""

    columns: Ints
    ways: tuple[Slots, ...]

    @classmethod
    def of(cls, days: Mask, *keys: Ints) -> Self:
        return cls(np.flatnonzero(days), tuple(Slots.of(key[days]) for key in keys))


@dataclass(frozen=True)
class Calendar:
    """An unbroken run of buckets."""

    seconds: Ints  # each bucket's start
    country: str | None
    step: int  # seconds
    per_day: int  # buckets in a day: at least 1, and at most 1,440, so that history holds several
    cycles: tuple[Slots, ...]  # shortest first
    months: tuple[MonthPart, ...]
    holiday: Floats  # the share of the bucket's days that are public holidays
    near_holiday: Mask
    sunday: Ints  # the column of the same time on the latest Sunday

    @property
    def in_months(self) -> bool:
        return self.step % MONTH == 0

    @cached_property
    def like_days(self) -> Slots | None:
        """The same time on all weekdays, or on both weekend days, if short buckets have a week."""
        if [period * self.step for period in _periods(self.step)] != [DAY, WEEK]:
            return None
        return Slots.of(self.seconds % DAY + DAY * _weekend(self.seconds // DAY))

    @cached_property
    def job_slots(self) -> tuple[Slots, ...]:
        """The same time of each month, in every way that a job may count, and of each fortnight."""
        days = self.seconds // DAY
        keys = _month_keys(days, _days_off(self.country, days[0] - 40, days[-1] + 40))
        weekday = keys[2] // 7 * 7 + days % 7  # such as the first Monday
        return tuple(
            Slots.of(key * DAY + self.seconds % DAY) for key in (*keys, weekday, days % 14)
        )

    @classmethod
    @lru_cache(maxsize=4)  # a stream's metrics share one
    def of(cls, first: int, step: int, columns: int, country: str | None) -> Self:
        seconds = first + step * np.arange(columns)
        days = seconds // DAY
        length = max(1, step // DAY)
        # Nearly every month has a holiday, and has it every year: that is part of its season.
        country = None if step % MONTH == 0 else country
        off = _days_off(country, days[0] - 40, days[-1] + length + 40)
        holiday = (np.searchsorted(off, days + length) - np.searchsorted(off, days)) / length
        near = _near(days, off) & (holiday == 0) & (length == 1)
        return cls(
            seconds=seconds,
            country=country,
            step=step,
            per_day=min(max(1, DAY // step), 1_440),
            cycles=tuple(Slots.of(np.arange(columns) % period) for period in _periods(step)),
            months=_months(seconds, step, off),
            holiday=holiday.astype(np.float32),
            near_holiday=near,
            sunday=np.maximum(np.arange(columns) - (days + 4) % 7 * DAY // step, 0),
        )


def _periods(step: int) -> list[int]:
    """The two longest cycles, in buckets, that repeat at least three times in a useful history."""
    if step % MONTH == 0:
        period = 12 // math.gcd(12, step // MONTH)
        return [period] if period > 1 else []
    periods = {math.lcm(step, cycle) // step for cycle in (MINUTE, HOUR, DAY, WEEK)}
    return sorted(period for period in periods if 1 < period <= useful_history(step) / 3)[-2:]


def _days_off(country: str | None, first: int, last: int) -> Ints:
    if country is None:
        return np.array([], dtype=np.int64)
    start, end = np.array([first, last], "datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    years = range(max(start, 1), min(end, 9998) + 1)
    return np.array([day for year in years for day in holiday_names(country, year)], dtype=np.int64)


def _weekend(days: Ints) -> Mask:
    return (days + 3) % 7 >= 5


def _near(days: Ints, off: Ints) -> Mask:
    """Days beside a holiday, in its long weekend, or between two that are close together."""
    if not len(off):
        return np.zeros(len(days), dtype=bool)
    fenced = np.concatenate([[days[0] - 99], off, [days[-1] + 99]])
    place = np.searchsorted(off, days)
    after, before = days - fenced[place], fenced[place + 1] - days
    nearest = np.minimum(after, before)
    near: Mask = (nearest == 1) | (_weekend(days) & (nearest == 2)) | (after + before <= 7)
    return near


def _months(seconds: Ints, step: int, off: Ints) -> tuple[MonthPart, ...]:
    if step > 2 * WEEK or seconds[-1] - seconds[0] < 56 * DAY:
        return ()
    left, _, gone, _ = counts = _month_keys(seconds // DAY, off)
    if step > DAY:
        length = step // DAY
        holds_first, holds_last = (gone == 0) | (left < length), left <= length
        return (MonthPart.of(gone >= 0, holds_last.astype(int), holds_first.astype(int)),)

    keys = [key * DAY + seconds % DAY for key in counts]
    # Only the last few days are ever counted back from the month's end.
    parts = ((left <= 4, keys), (left > 4, keys[2:]))
    return tuple(MonthPart.of(part, *ways) for part, ways in parts if part.any())


def _month_keys(numbers: Ints, off: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """For each day, the days and the working days left in its month, and those that are gone."""
    days = numbers.astype("datetime64[D]")
    month = days.astype("datetime64[M]")
    start, end = month.astype("datetime64[D]"), (month + 1).astype("datetime64[D]")
    gone, left = (days - start).astype(int), (end - days).astype(int)
    working = np.busdaycalendar(holidays=off.astype("datetime64[D]"))
    works = np.is_busday(days, busdaycal=working)
    # Days off have no working-day number, so they keep their date, out of the way of the rest.
    worked = np.where(works, np.busday_count(start, days, busdaycal=working), 32 + gone)
    to_work = np.where(works, np.busday_count(days, end, busdaycal=working), 32 + left)
    return left, to_work, gone, worked
