"""A BigQuery table, partitioned by day, that holds each point once at its newest revision.

It is written with DML alone. Load jobs are limited to 1,500 a day for each table, and streamed
rows cannot be revised for half an hour. DML has no daily limit, only one of 25 statements in ten
seconds, so all streams share their statements, and these run one at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from google.api_core.exceptions import GoogleAPIError, NotFound
from google.cloud import bigquery
from google.cloud.bigquery.retry import DEFAULT_JOB_RETRY

from tidegate.config.bigquery import BigQueryAccess
from tidegate.config.site import Site
from tidegate.errors import ConfigError, Fenced, TidegateError
from tidegate.frames import POINTS
from tidegate.rules.spans import Span
from tidegate.sinks.base import Outbox, Sink
from tidegate.sinks.bigquery import BigQuerySinkConfig
from tidegate.sinks.bigquery.merge import COLUMNS, Merge, Slice, slices

RETRY_TIME = 20.0
_REQUEST_TIMEOUT = 60
_OLD_TYPE_NAMES = {"FLOAT": "FLOAT64", "INTEGER": "INT64", "BOOLEAN": "BOOL"}

_Finished = tuple[Outbox, Span, int]
"""A piece of a outbox, and how many points it has."""


class BigQuerySink(Sink[BigQuerySinkConfig]):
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
            # A table that was deleted and made anew is another copy, to be filled again.
            copy = f"{self._table} {self._open_table().created}"
            if new := [outbox for outbox in outboxes if outbox.state.get("copy") != copy]:
                self._clear([outbox.stream.name for outbox in new])
            for outbox in new:
                with suppress(Fenced):
                    outbox.start_over(copy)
            for outbox in outboxes:
                outbox.catch_up()
            self._write(part for outbox in outboxes for part in _slices_of(outbox))

    def _open_table(self) -> Any:
        try:
            table = self._client.get_table(self._reference, **self._limits)
        except NotFound:
            table = self._create_table()
        found = {f.name: _OLD_TYPE_NAMES.get(f.field_type, f.field_type) for f in table.schema}
        for name, kind in COLUMNS.items():
            if found.get(name) != kind:
                raise ConfigError(
                    f"{self._table} has no {kind} column {name!r}. "
                    "Name a table that does not exist yet, and it will be created."
                )
        return table

    def _create_table(self) -> Any:
        schema = [bigquery.SchemaField(name, kind) for name, kind in COLUMNS.items()]
        table = bigquery.Table(self._reference, schema)
        table.description = "Points published by Tidegate, each at its newest revision."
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

    def _clear(self, streams: list[str]) -> None:
        """Remove what the table has under these names: it may be a dropped stream's."""
        sql = (
            "SELECT stream, UNIX_SECONDS(MIN(start)), UNIX_SECONDS(MAX(start)) "
            f"FROM `{self._table}` WHERE stream IN UNNEST(@streams) GROUP BY stream"
        )
        nothing = POINTS.empty_table()
        self._write(
            (part, None)
            for stream, first, last in list(self._run(sql, {"streams": streams}))
            for part in slices(stream, first, last + 1, nothing)
        )

    def _write(self, parts: Iterable[tuple[Slice, _Finished | None]]) -> None:
        merge = Merge()
        finished: list[_Finished] = []
        for part, finishes in parts:
            if not merge.has_room_for(part):
                self._commit(merge, finished)
                merge, finished = Merge(), []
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


def _slices_of(outbox: Outbox) -> Iterator[tuple[Slice, _Finished | None]]:
    for span, table in outbox.pieces():
        lo, hi = outbox.starts(span)
        for part in slices(outbox.stream.name, lo, hi, table):
            yield part, (outbox, span, len(table)) if part.hi.start == hi else None
