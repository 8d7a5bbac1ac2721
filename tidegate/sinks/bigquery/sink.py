"""A BigQuery table, partitioned by day, that holds each point once at its newest revision.

It is written with DML alone. Load jobs are limited to 1,500 a day for each table, and streamed
rows cannot be revised for half an hour. DML has no daily limit, only one of 25 statements in ten
seconds, so all streams share their statements, and these run one at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from google.api_core.exceptions import GoogleAPIError, NotFound
from google.cloud import bigquery
from google.cloud.bigquery.retry import DEFAULT_JOB_RETRY

from tidegate.config.bigquery import BigQueryAccess
from tidegate.config.site import Site
from tidegate.errors import ConfigError, Fenced, TidegateError
from tidegate.frames import POINTS
from tidegate.rules.durations import DAY
from tidegate.rules.spans import Span
from tidegate.sinks.base import Outbox, Sink
from tidegate.sinks.bigquery import BigQuerySinkConfig
from tidegate.sinks.bigquery.merge import MOST_DAYS, Merge, Slice, columns_of, instant, slices
from tidegate.sinks.bigquery.owners import Owners
from tidegate.sinks.estimates import ESTIMATES
from tidegate.sinks.owners import MOVING_TO, RENAMED_FROM, TAKE_OVER, Foreign, is_ours, kept_before

RETRY_TIME = 20.0
_REQUEST_TIMEOUT = 60
_REFUSED = "refused"
_OLD_TYPE_NAMES = {"FLOAT": "FLOAT64", "INTEGER": "INT64", "BOOLEAN": "BOOL"}

_Finished = tuple[Outbox, Span, int]
"""A piece of a outbox, and how many points it has."""


class _Extent(NamedTuple):
    """The half-open range in which the rows of a stream start."""

    stream: str
    lo: int
    hi: int


class BigQuerySink(Sink[BigQuerySinkConfig]):
    _schema = POINTS
    _holds = "Points published by Tidegate, each at its newest revision."

    def __init__(self, config: BigQuerySinkConfig, site: Site) -> None:
        super().__init__(config)
        *project, dataset, table = config.table.rsplit(".", 2)
        if config.connection:
            site.require_connection(config.connection, "bigquery", "sinks")
            connection: object = site.connection(config.connection)
        else:
            connection = BigQueryAccess(project=config.project or project[0])
        assert isinstance(connection, BigQueryAccess)
        self._client = connection.client()
        self._dataset = bigquery.DatasetReference(*project or [self._client.project], dataset)
        self._reference = self._dataset.table(table)
        self._table = f"{self._dataset.project}.{dataset}.{table}"
        self._limits = {
            "timeout": min(config.timeout, _REQUEST_TIMEOUT),
            "retry": bigquery.DEFAULT_RETRY.with_timeout(min(config.timeout, RETRY_TIME)),
        }

    def close(self) -> None:
        self._client.close()

    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        with self._plain_errors():
            table = self._open_table()
            # A table that was deleted and made anew is another copy, to be filled again.
            copy, owners = f"{self._table} {table.created}", Owners(table.description)
            outboxes, leftovers = self._claim(outboxes, owners, copy)
            self._describe(table, owners)
            nothing = self._schema.empty_table()
            self._write((part, None) for old in leftovers for part in slices(*old, nothing))
            for outbox in outboxes:
                with suppress(Fenced):
                    if RENAMED_FROM in outbox.state:
                        self._rename(outbox, owners)
                    if outbox.state.get("copy") != copy:
                        outbox.start_over(copy)
                outbox.state.pop(TAKE_OVER, None)
                outbox.catch_up()
            self._write(part for outbox in outboxes for part in _slices_of(outbox))

    def _claim(
        self, outboxes: Sequence[Outbox], owners: Owners, copy: str
    ) -> tuple[list[Outbox], list[_Extent]]:
        """Return the outboxes that may write, and the rows that must go first.

        Those may be a dropped stream's, which had the same name.
        """
        for outbox in outboxes:
            state, name = outbox.state, outbox.stream.name
            # A refusal is remembered, since the look at the rows is billed.
            refused = state.get(_REFUSED) == [copy, name]
            if refused or owners.of(name) not in (None, outbox.store_id):
                if TAKE_OVER not in state:
                    outbox.refusal = str(Foreign(self._table, name))
                elif RENAMED_FROM not in state:
                    state["copy"] = None
                    with suppress(Fenced):
                        outbox.save()
        new = {o.stream.name: o for o in outboxes if _is_new(o, copy) and not o.refusal}
        leftovers = []
        for name, lo, hi in self._extents(list(new)):
            outbox, renamed = new[name], RENAMED_FROM in new[name].state
            ours = owners.of(name) or (not renamed and is_ours(outbox, None, copy))
            if not ours and TAKE_OVER not in outbox.state:
                outbox.refusal = str(Foreign(self._table, name))
                outbox.state[_REFUSED] = [copy, name]
            elif renamed or (since := kept_before(outbox)) is None:
                leftovers.append(_Extent(name, lo, hi))
            elif since < hi:
                leftovers.append(_Extent(name, max(lo, since), hi))
        allowed = [outbox for outbox in outboxes if not outbox.refusal]
        for outbox in allowed:
            outbox.state.pop(_REFUSED, None)
            if owners.of(outbox.stream.name) != outbox.store_id:
                owners.give(outbox.stream.name, outbox.store_id)
        return allowed, leftovers

    def _describe(self, table: Any, owners: Owners) -> None:
        """This fails if another store has changed the description since `table` was fetched."""
        if (description := owners.description()) != (table.description or ""):
            table.description = description
            self._client.update_table(table, ["description"], **self._limits)

    def _rename(self, outbox: Outbox, owners: Owners) -> None:
        """Move the rows of the stream's earlier name, which may be more than the store keeps."""
        state, names = outbox.state, {"old": outbox.state[RENAMED_FROM], "new": outbox.stream.name}
        state[MOVING_TO] = names["new"]
        outbox.save()
        if owners.of(names["old"]) in (None, outbox.store_id):
            for _, lo, hi in self._extents([names["old"]]):
                for first in range(lo, hi, step := (MOST_DAYS - 2) * DAY):
                    self._run(
                        f"UPDATE `{self._table}` SET stream = @new WHERE stream = @old AND "
                        f"start >= {instant(first)} AND start < {instant(min(hi, first + step))}",
                        names,
                    )
            table = self._open_table()
            (owners := Owners(table.description)).give(names["old"], None)
            self._describe(table, owners)
        else:
            state["copy"] = None
        del state[RENAMED_FROM], state[MOVING_TO]
        outbox.save()

    def _open_table(self) -> Any:
        try:
            table = self._client.get_table(self._reference, **self._limits)
        except NotFound:
            table = self._create_table()
        found = {f.name: _OLD_TYPE_NAMES.get(f.field_type, f.field_type) for f in table.schema}
        for name, kind in columns_of(self._schema).items():
            if found.get(name) != kind:
                raise ConfigError(
                    f"{self._table} has no {kind} column {name!r}. "
                    "Name a table that does not exist yet, and it will be created."
                )
        return table

    def _create_table(self) -> Any:
        schema = [bigquery.SchemaField(*column) for column in columns_of(self._schema).items()]
        table = bigquery.Table(self._reference, schema)
        table.description = self._holds
        table.time_partitioning = bigquery.TimePartitioning("DAY", field="start")
        table.clustering_fields = ["stream", "metric"]
        try:
            self._client.create_table(table, exists_ok=True, **self._limits)
        except NotFound:
            raise ConfigError(
                f"There is no dataset {self._dataset.project}.{self._dataset.dataset_id}. "
                "Create it, in the location where the points should be kept."
            ) from None
        return self._client.get_table(self._reference, **self._limits)

    def _extents(self, streams: list[str]) -> list[_Extent]:
        if not streams:
            return []
        sql = (
            "SELECT stream, UNIX_SECONDS(MIN(start)), UNIX_SECONDS(MAX(start)) "
            f"FROM `{self._table}` WHERE stream IN UNNEST(@streams) GROUP BY stream"
        )
        rows = self._run(sql, {"streams": streams})
        return [_Extent(stream, first, last + 1) for stream, first, last in rows]

    def _write(self, parts: Iterable[tuple[Slice, _Finished | None]]) -> None:
        merge = Merge(self._schema)
        finished: list[_Finished] = []
        for part, finishes in parts:
            if not merge.has_room_for(part):
                self._commit(merge, finished)
                merge, finished = Merge(self._schema), []
            merge.add(part)
            if finishes:
                finished.append(finishes)
        if merge.slices:
            self._commit(merge, finished)

    def _commit(self, merge: Merge, finished: list[_Finished]) -> None:
        self._run(*merge.statement(self._table))
        for outbox, span, written in finished:
            outbox.done(span, written)
            # One stream's being dropped is no reason to stop the others.
            with suppress(Fenced):
                outbox.save()

    def _run(self, sql: str, values: dict[str, Any]) -> Any:
        parameters = [
            bigquery.ArrayQueryParameter(name, "STRING", value)
            if isinstance(value, list)
            else bigquery.ScalarQueryParameter(name, "STRING", value)
            for name, value in values.items()
        ]
        settings = bigquery.QueryJobConfig(
            query_parameters=parameters,
            labels={"tool": "tidegate", "work": "sink"},
            # BigQuery must give up when we do, or this job could land on top of a later one.
            job_timeout_ms=self.config.timeout * 1000,
        )
        again = DEFAULT_JOB_RETRY.with_timeout(RETRY_TIME)
        job = self._client.query(
            sql, settings, job_id_prefix="tidegate_sink_", job_retry=again, **self._limits
        )
        wait = self.config.timeout + self._limits["timeout"]
        return job.result(timeout=wait, retry=self._limits["retry"], job_retry=again)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """The client's own text adds the request's address and the whole statement."""
        try:
            yield
        except GoogleAPIError as error:
            cause = getattr(error, "cause", None) or error
            details = getattr(cause, "errors", None) or [None]
            message = details[0].get("message") if isinstance(details[0], dict) else None
            raise TidegateError(f"BigQuery: {message or cause}") from None
        except TimeoutError:
            raise TidegateError(f"BigQuery did not finish within {self.config.timeout}s.") from None


class BigQueryEstimates(BigQuerySink):
    _schema = ESTIMATES
    _holds = "Tidegate's estimates of what buckets would come to. They are no measurements."


def _is_new(outbox: Outbox, copy: str) -> bool:
    """Whether the stream has yet to write under its name in this table."""
    if RENAMED_FROM in outbox.state:
        return bool(outbox.state.get(MOVING_TO) != outbox.stream.name)
    return bool(outbox.state.get("copy") != copy)


def _slices_of(outbox: Outbox) -> Iterator[tuple[Slice, _Finished | None]]:
    for span, table in outbox.pieces():
        lo, hi = outbox.starts(span)
        for part in slices(outbox.stream.name, lo, hi, table):
            yield part, (outbox, span, len(table)) if part.hi.start == hi else None
