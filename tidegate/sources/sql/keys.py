"""The SQL that keeps one row for each bucket and `unique_key`.

The table is scanned once, by its time range alone. `where` becomes a flag, since a version that
fails it must still displace an older one that passes.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from tidegate.config.stream import StreamConfig
from tidegate.metrics import Metric
from tidegate.sources.sql.ages import ARRIVED, DISPLACED
from tidegate.sources.sql.clauses import named
from tidegate.sources.sql.dialect import Dialect
from tidegate.sources.sql.timeline import TIMELESS, Timeline
from tidegate.values.columns import Column, find_column
from tidegate.values.sql_text import enclosed

WON, NO_KEY = "tg_won", "tg_no_key"
"""Flags, each 1 or NULL: whether a row counts, and whether its key holds a NULL."""

_FLAG = Column("", "integer")


class Keys:
    """Making one raises `ConfigError` if a column is missing.

    `updated` is how to read `updated_column`, if not as it is stored.
    """

    def __init__(
        self,
        stream: StreamConfig,
        metrics: Sequence[Metric],
        columns: Sequence[Column],
        dialect: Dialect,
        timestamp: Timeline,
        updated: Timeline | None,
    ) -> None:
        self._dialect, self._condition = dialect, stream.condition
        self._stored = {dialect.value(column) for column in columns if not column.sql}

        def read(name: str, setting: str) -> tuple[str, Column]:
            column = find_column(columns, name, setting)
            if column.kind == "other":
                return dialect.text(dialect.value(column), column), Column(name, "text")
            return dialect.value(column), column

        self._key = dict(read(name, "unique_key") for name in stream.unique_key)
        order: list[tuple[str, Column]] = []
        if updated:
            version = Column("", updated.kind, sql=updated.sql)
            order.append((dialect.value(version), version))
        elif stream.updated_column:
            order.append(read(stream.updated_column, "updated_column"))
        if timestamp is not TIMELESS:
            order.append((timestamp.sql, Column("", timestamp.kind)))
        self._passes = stream.condition and _flag(enclosed(stream.condition))
        if self._passes:
            order.append((self._passes, _FLAG))
        ties = [read(name, "dimensions") for name in stream.dimensions]
        for metric in metrics:
            ties += [(_flag(enclosed(metric.where)), _FLAG)] if metric.where else []
            ties += [read(name, metric.name) for name in metric.columns]
        order += [(self._guarded(sql), column) for sql, column in ties if sql not in self._key]
        self._order = dict(order)

    def selected(self, values: Mapping[str, str], *, by_age: bool = False) -> dict[str, str]:
        """Return what to select from the table, by alias: `values`, and what `winners` needs."""
        found = {alias: self._guarded(sql) for alias, sql in values.items()}
        if by_age:
            # A row that fails `where` displaces others from the time that it came.
            found[ARRIVED] = values[ARRIVED]
        more = [sql for sql in self._key | self._order if sql not in found.values()]
        return found | {f"tg_u{i}": sql for i, sql in enumerate(more)}

    def winners(
        self,
        rows: str,
        values: Mapping[str, str],
        *,
        losers: bool = False,
        earliest: Iterable[str] = (),
        by_age: bool = False,
    ) -> str:
        """Select `tg_bucket`, `values` and the two flags of the winners that pass `where`.

        `rows` has what `selected` gave. `losers` keeps the other rows that pass, too. The values
        named in `earliest` are the least among their key's rows that pass. `by_age` adds
        `DISPLACED`, for which `values` has `ARRIVED`.
        """
        dialect = self._dialect
        alias = {sql: name for name, sql in self.selected(values, by_age=by_age).items()}
        no_key = " OR ".join(f"{alias[sql]} IS NULL" for sql in self._key)
        term = partial(dialect.varying, test=f"NOT ({no_key})")
        keys = [dialect.identity(term(alias[sql]), column) for sql, column in self._key.items()]
        over = f"PARTITION BY {', '.join([term('tg_bucket'), *keys])}"
        order = [dialect.descending(term(alias[sql]), c) for sql, c in self._order.items()]
        # A snapshot may have nothing to choose by, and some engines demand an order.
        ranked = f"{over} ORDER BY {', '.join(order or keys)}"
        windows = {"tg_rank": f"ROW_NUMBER() OVER ({ranked})"}
        kept = {name: name for name in values}
        for name in earliest:
            windows[f"{name}_first"] = f"MIN({name}) OVER ({over})"
            kept[name] = f"CASE WHEN {no_key} THEN {name} ELSE {name}_first END"
        if by_age:
            above = f"{ranked} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
            windows["tg_beaten"] = f"MIN({ARRIVED}) OVER ({above})"
            kept[DISPLACED] = f"CASE WHEN NOT ({no_key}) THEN tg_beaten END"
        # A row in no bucket is there to be counted as rejected.
        won = f"(tg_rank = 1 OR {no_key} OR tg_bucket IS NULL)"
        tests = [won] * (not losers) + ([f"{alias[self._passes]} = 1"] if self._passes else [])
        return (
            f"SELECT tg_bucket,\n  {named(kept | {WON: _flag(won), NO_KEY: _flag(no_key)})}\n"
            f"FROM (\nSELECT *,\n  {named(windows)}\nFROM (\n{rows}\n) AS tg_version\n"
            f") AS tg_ranked\nWHERE {' AND '.join(tests) or '1 = 1'}"
        )

    def _guarded(self, sql: str) -> str:
        """An expression may fail on just the rows that `where` is there to leave out."""
        if not self._condition or sql in self._stored:
            return sql
        return f"CASE WHEN {enclosed(self._condition)} THEN {sql} END"


def _flag(test: str) -> str:
    return f"CASE WHEN {test} THEN 1 END"
