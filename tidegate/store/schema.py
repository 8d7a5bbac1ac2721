"""The store's tables, in the current format. A change here needs a step in `migrations.py`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

from tidegate.store import checksums

metadata = MetaData()


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _flag(name: str) -> Column[Any]:
    return Column(name, Boolean, nullable=False, server_default=false())


def _checksum() -> Column[Any]:
    def of_row(context: Any) -> int:
        return checksums.of(context.current_column.table.name, context.get_current_parameters())

    return Column("checksum", BigInteger, nullable=False, default=of_row)


def _per_stream(name: str, *columns: Column[Any]) -> Table:
    return Table(f"tidegate_{name}", metadata, _key("stream_id", Integer), *columns)


meta = Table("tidegate_meta", metadata, _key("key", Text), _required("value", Text))

streams = Table(
    "tidegate_streams",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("uid", Text),
    Column("name", Text, nullable=False, unique=True),
    _required("definition", Text),
    _required("metrics", Text),
    _required("origin", Text),
    _required("created_at", Double),
    _required("created_snap", BigInteger),
    _required("generation", Integer),
    _required("epoch", Integer),
    _required("live_first", BigInteger),
    _required("live_cursor", BigInteger),
    _required("history_cursor", BigInteger),
    _required("seq", BigInteger),
    Column("polled_at", Double),
    Column("error", Text),
    _required("failures", Integer),
    Column("retry_at", Double),
    Column("provenance", Text),
    Column("pruned_before", BigInteger),
    # An id is never used again, so a worker of a dropped stream cannot write to its successor.
    sqlite_autoincrement=True,
)

leases = Table(
    "tidegate_leases",
    metadata,
    _key("name", Text),
    _required("token", Text),
    Column("process", Text),
    _required("until", Double),
)

streaming_jobs = Table(
    "tidegate_streaming_jobs",
    metadata,
    _key("key", Text),
    _required("name", Text),
    Column("runner_job_id", Text),
    _required("named", Text),
    _required("event_streams", Text),
    _required("submitted_at", Double),
    _required("start_by", Double),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("error", Text),
)

heartbeats = Table(
    "tidegate_heartbeats",
    metadata,
    _key("job", Text),
    _key("branch", Text),
    _key("shard", Integer),
    Column("at", Double),
)

jobs = _per_stream(
    "jobs",
    _required("state", Text),
    _required("spans", Text),
    _required("total", BigInteger),
    _required("done", BigInteger),
    Column("last_evaluated", BigInteger),
    Column("error", Text),
    _required("remote", Boolean),
    Column("runner_job_id", Text),
)

ledger = _per_stream(
    "ledger",
    _key("snap", BigInteger),
    _required("start", BigInteger),
    _required("end", BigInteger),
    _required("state", Text),
    _required("rows", BigInteger),
    _required("attempts", Integer),
    _required("reason", Text),
    _required("read_at", Double),
    Column("next_read", Double),
    Column("changed_at", Double),
    _required("fingerprint", Text),
    _required("version", Text),
    _required("nonfinite", BigInteger),
    _required("late_rows", BigInteger),
    _required("anomalies", BigInteger),
    _required("revision", Integer),
    _required("generation", Integer),
    _required("incomplete", Text),
    Column("pulled", BigInteger),
    _flag("unverified"),
    _flag("lacking"),
    Column("stale_at", Double),
    Column("unmet", Text, nullable=False, server_default=""),
)

# Written out, because SQLite uses a partial index only for a query that repeats its condition.
IS_OPEN, IS_GAP = text("revision = 0"), text("state = 'gap'")
IS_LATE, IS_ANOMALOUS = text("late_rows > 0"), text("anomalies > 0")
IS_INCOMPLETE, IS_STALE = text("incomplete <> ''"), text("stale_at IS NOT NULL")
IS_PARTIAL = text("unmet <> '' AND revision > 0")


def _index(name: str, condition: Any) -> Index:
    where = {"sqlite_where": condition, "postgresql_where": condition}
    return Index(f"tidegate_ledger_{name}", ledger.c.stream_id, ledger.c.snap, **where)


_index("open", IS_OPEN)
_index("gaps", IS_GAP)
_index("late", IS_LATE)
_index("anomalous", IS_ANOMALOUS)
INCOMPLETE_INDEX = _index("incomplete", IS_INCOMPLETE)
STALE_INDEX = _index("stale", IS_STALE)
PARTIAL_INDEX = _index("partial", IS_PARTIAL)

blocks = _per_stream(
    "blocks",
    _key("layer", Text),
    _key("hi", BigInteger),
    _required("lo", BigInteger),
    _required("size", BigInteger),
    _flag("damaged"),
    _checksum(),
    _required("data", LargeBinary),
)

revisions = _per_stream(
    "revisions",
    _key("snap", BigInteger),
    _key("revision", Integer),
    _required("replaced_at", Double),
    _required("reason", Text),
    _required("rows", BigInteger),
    _checksum(),
    _required("data", LargeBinary),
)

arrival_samples = _per_stream(
    "arrival_samples",
    _key("snap", BigInteger),
    _key("rows", BigInteger),
    _required("first_at", Double),
    _required("last_at", Double),
)

early = _per_stream(
    "early",
    _key("snap", BigInteger),
    _key("age", BigInteger),
    _key("kind", Text),
    _required("start", BigInteger),
    _required("end", BigInteger),
    _required("read_at", Double),
    _required("pending", Boolean),
    _required("roster", BigInteger),
    _checksum(),
    _required("data", LargeBinary),
)

IS_PENDING = text("pending")
Index(
    "tidegate_early_pending",
    early.c.stream_id,
    sqlite_where=IS_PENDING,
    postgresql_where=IS_PENDING,
)

rosters = _per_stream(
    "rosters", _key("number", BigInteger), _checksum(), _required("data", LargeBinary)
)

estimates = _per_stream(
    "estimates",
    _key("seq", BigInteger),
    _required("snap", BigInteger),
    _required("age", BigInteger),
    _required("kind", Text),
    _required("start", BigInteger),
    _required("end", BigInteger),
    _required("read_at", Double),
    _checksum(),
    _required("data", LargeBinary),
)

changes = _per_stream(
    "changes",
    _key("seq", BigInteger),
    _required("lo", BigInteger),
    _required("hi", BigInteger),
    _required("lane", Text),
    _required("kind", Text),
    _required("at", Double),
    Column("added", Text),
)

cursors = _per_stream(
    "cursors",
    _key("name", Text),
    _required("seq", BigInteger),
    _required("state", Text),
    Column("error", Text),
)

notices = _per_stream(
    "notices",
    _key("kind", Text),
    _key("key", Text),
    _required("at", Double),
    _required("count", BigInteger),
    _required("detail", Text),
)

faults = _per_stream(
    "faults", _key("kind", Text), _required("since", Double), _required("detail", Text)
)

source_state = _per_stream("source_state", _key("key", Text), _required("value", Text))

feed = _per_stream("feed", _key("key", Text), _required("value", Text))

reads = _per_stream(
    "reads",
    _key("purpose", Text),
    _required("id", Text),
    _required("generation", Integer),
    _required("definition", Text),
    _required("spans", Text),
    _required("now", Double),
    _required("parts", Integer),
    _required("answers", Text),
)

parts = _per_stream(
    "parts",
    _key("purpose", Text),
    _key("name", Text),
    _required("first", BigInteger),
    _required("last", BigInteger),
    _required("done", Boolean),
    _checksum(),
    _required("body", Text),
)

partials = _per_stream(
    "partials",
    _key("snap", BigInteger),
    _key("part", Text),
    Column("last", BigInteger),
    _checksum(),
    Column("data", LargeBinary),
)

message_ids = _per_stream("message_ids", _key("id", Text), _required("at", Double))

mutes = _per_stream(
    "mutes", _key("start", BigInteger), _required("until", BigInteger), _required("reason", Text)
)

# An incident may have several streams, and outlives one that is dropped: sinks must hear its end.
incidents = Table(
    "tidegate_incidents",
    metadata,
    _key("id", BigInteger),
    _required("kind", Text),
    _required("severity", Text),
    _required("opened", Double),
    Column("resolved", Double, index=True),
    _required("summary", Text),
    _required("causes", Text),
    _required("members", Text),
    _required("buckets", Text),
    Column("verdict", Text),
)

incident_events = Table(
    "tidegate_incident_events",
    metadata,
    _key("seq", BigInteger),
    Column("incident_id", BigInteger, nullable=False, index=True),
    _required("at", Double),
    _required("what", Text),
    _required("detail", Text),
)

incident_cursors = Table(
    "tidegate_incident_cursors",
    metadata,
    _key("name", Text),
    _required("seq", BigInteger),
    _required("state", Text),
)

OF_INCIDENTS = [incidents, incident_events, incident_cursors]
PER_STREAM = [table for table in metadata.tables.values() if "stream_id" in table.c]
