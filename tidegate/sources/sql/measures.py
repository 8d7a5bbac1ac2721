"""Gives each metric's formula its column, in one engine's SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from tidegate.errors import ConfigError
from tidegate.metrics import Metric
from tidegate.metrics.bins import HASH_FACTOR, HASHES
from tidegate.metrics.records import MEDIAN, End, Operand
from tidegate.sources.sql import binning, ranking
from tidegate.sources.sql.dialect import MICROSECONDS, Dialect
from tidegate.sources.sql.ranking import Ranked
from tidegate.sources.sql.timeline import Timeline
from tidegate.values.columns import NUMBERS, TIMES, Column, find_column
from tidegate.values.sql_text import enclosed


class Measures:
    """The three layers of expressions that a stream's metrics need.

    Where rows that lost under `unique_key` are kept, `won` is the column that is NULL in them and
    1 in the others. `timestamp` is needed by the metrics that are `timed`. `inputs` are those of
    other measures in the same query, which cover these metrics.
    """

    def __init__(
        self,
        metrics: Sequence[Metric],
        columns: Sequence[Column],
        dialect: Dialect,
        won: str | None = None,
        timestamp: Timeline | None = None,
        inputs: Mapping[str, str] | None = None,
    ) -> None:
        self._dialect, self._won, self._timestamp = dialect, won, timestamp
        self._finite: dict[str, tuple[str, list[str | None]]] = {}
        """By input, its finite values, and the tests of the rows that are taken from it."""
        self.inputs = dict(inputs or {})
        """The alias of each source column that is read, and of each condition."""
        self.ranked: dict[str, Ranked] = {}
        """The aggregates that need `ranking`, and what each runs over."""
        operands = [(metric, self._operand(metric, columns)) for metric in metrics]
        self._thousandths: dict[str, set[int]] = {}
        """The percentiles that are asked of each value."""
        for metric, operand in operands:
            if thousandths := metric.formula.thousandths:
                self._thousandths.setdefault(operand.double, set()).add(thousandths)
        self.aggregates = [
            self._sketched(metric, operand) if metric.approximate else metric.formula.sql(operand)
            for metric, operand in operands
        ]

    @property
    def nonfinite(self) -> str | None:
        """The aggregate that counts the values which were left out, if any can be."""
        counts = []
        for raw, (finite, tests) in self._finite.items():
            taken = None if None in tests else " OR ".join(dict.fromkeys(filter(None, tests)))
            counts.append(f"COUNT({_only(taken, raw)}) - COUNT({_only(taken, finite)})")
        return " + ".join(counts) or None

    def _operand(self, metric: Metric, columns: Sequence[Column]) -> Operand:
        dialect, column, value = self._dialect, Column("", "other"), "NULL"
        own = [find_column(columns, name, metric.name) for name in metric.columns]
        if metric.approximate and metric.formula.input == "identity":
            value, column, own = self._input(self._hash(own)), replace(own[0], kind="integer"), []
        elif own:
            value, column = self._input(dialect.value(own[0])), own[0]
        rows = divisor = "COUNT(*)"
        taken = None
        flag = metric.where and self._input(f"CASE WHEN {enclosed(metric.where)} THEN 1 END")
        if self._won and not metric.formula.as_they_came:
            flag = _only(flag and f"{flag} = 1", self._won)
        if flag:
            rows, divisor, taken = f"COUNT({flag})", f"NULLIF(COUNT({flag}), 0)", f"{flag} = 1"
        text, exact = dialect.text(value, column), column.kind != "float"
        if metric.formula.input == "identity" and column.kind == "other":
            value = text
        elif metric.formula.input == "number":
            if column.kind == "boolean":
                value = dialect.zero_or_one(value)
                column = replace(column, kind="integer", type="NUMBER(1,0)")
            if column.kind not in NUMBERS:
                raise ConfigError(
                    f"{metric.name} needs numbers, but the column {column.name!r} holds "
                    f"{column.type or column.kind}."
                )
            if test := dialect.finite(value, column):
                value, tests = self._finite.setdefault(value, (_only(test, value), []))
                tests.append(taken)
        value, length = _only(taken, value), _only(taken, dialect.length(text))
        double = self._as_double(value)
        total = (
            self._as_double(f"SUM({dialect.summand(value, column)})") if exact else f"SUM({double})"
        )
        given, unique = f"COUNT({value})", f"COUNT(DISTINCT {value})"
        if own[1:]:
            given, unique = self._combinations(own, taken)
        return Operand(
            rows=rows,
            divisor=divisor,
            value=value,
            double=double,
            total=total,
            unique=unique,
            given=given,
            exact=exact,
            length=length,
            as_double=self._as_double,
            percentile=self._percentile,
            at_end=self._at_end,
        )

    def _combinations(self, columns: Sequence[Column], taken: str | None) -> tuple[str, str]:
        """Return the aggregates that count the rows with no NULL, and those that are distinct."""
        dialect, values = self._dialect, {}
        for column in columns:
            value = self._input(dialect.value(column))
            if column.kind == "other":
                value, column = dialect.text(value, column), replace(column, kind="text")
            values[value] = column
        whole = " AND ".join([*filter(None, [taken]), *(f"{v} IS NOT NULL" for v in values)])
        return f"COUNT({_only(whole, '1')})", dialect.count_distinct(values, whole)

    def _hash(self, columns: Sequence[Column]) -> str:
        """Do as `sketches.combined` does."""
        each = (self._dialect.hash(self._dialect.value(column), column) for column in columns)
        whole = reduce(lambda some, one: f"MOD({HASH_FACTOR} * {some} + {one}, {HASHES})", each)
        return f"COALESCE({whole}, {binning.NO_HASH})"

    def _at_end(self, value: str, end: End) -> str:
        assert self._timestamp is not None
        time = self._input(_in_order(self._timestamp, self._dialect))
        if aggregate := self._dialect.at_end(value, time, end):
            return aggregate
        ranked = Ranked(value, time=time)
        self.ranked[aggregate := ranking.at_end(self._number(ranked), end)] = ranked
        return aggregate

    def _sketched(self, metric: Metric, operand: Operand) -> str:
        bin = binning.LOGARITHMIC if metric.formula.thousandths else binning.HASHED
        k, double = self._number(ranked := Ranked(operand.double, bin)), self._dialect.double
        over_bins = replace(
            operand,
            divisor=binning.divisor(k),
            unique=binning.unique_count(k, double),
            percentile=lambda _, thousandths: binning.percentile(k, thousandths, double),
        )
        self.ranked[aggregate := metric.formula.sql(over_bins)] = ranked
        return aggregate

    def _number(self, ranked: Ranked) -> int:
        return [*dict.fromkeys([*self.ranked.values(), ranked])].index(ranked) + 1

    def _input(self, sql: str) -> str:
        return self.inputs.setdefault(sql, f"tg_v{len(self.inputs)}")

    def _as_double(self, value: str) -> str:
        return f"CAST({value} AS {self._dialect.double})"

    def _percentile(self, value: str, thousandths: int) -> str:
        if median := self._dialect.median(value):
            shares = [each / 1000 for each in sorted(self._thousandths[value])]
            if shares == [0.5]:
                return median
            return self._dialect.percentile(value, thousandths / 1000, shares)
        k = self._number(Ranked(value))
        if thousandths == MEDIAN:
            aggregate = ranking.median(k)
        else:
            aggregate = ranking.percentile(k, thousandths, self._dialect.double)
        self.ranked[aggregate] = Ranked(value)
        return aggregate


def _in_order(timeline: Timeline, dialect: Dialect) -> str:
    """Return what sorts rows by time. As in files, times within a microsecond are a tie."""
    sql, unit = timeline.sql, timeline.per_second
    if timeline.kind == "date":
        return dialect.days(sql)
    if timeline.kind in TIMES:
        return dialect.in_order(sql, timeline.kind)
    if timeline.kind != "integer":
        return f"FLOOR(CAST({sql} AS {dialect.double}) * {MICROSECONDS / unit} + 0.5)"
    return dialect.divide(sql, unit // MICROSECONDS) if unit > MICROSECONDS else sql


def _only(test: str | None, value: str) -> str:
    return f"CASE WHEN {test} THEN {value} END" if test else value
