"""GraphQL's mutations that create, edit, pause, resume and remove, as the forms do."""

from collections.abc import Iterator
from contextlib import contextmanager

import strawberry
from graphql import GraphQLError
from strawberry.utils.str_converters import to_camel_case

from tidegate.client import monitors
from tidegate.client.datasets import monitor_urn, stream_of
from tidegate.client.drafts import Draft, FieldError
from tidegate.console.access import NOT_ALLOWED
from tidegate.console.visit import Visit


@strawberry.input
class CreateMonitorInput:
    connection: str
    table: str
    timestamp: str = strawberry.field(description="A column, or the empty text for snapshots.")
    kind: str | None = None
    column: str | None = None
    metric: str | None = None
    further_columns: list[str] | None = None
    comparison: str | None = None
    value: str | None = None
    divisor: str | None = None
    freshness: str | None = None
    other_stream: str | None = None
    tolerance: str | None = None
    timestamp_format: str | None = None
    timestamp_timezone: str | None = None
    unit: str | None = None
    timezone: str | None = None
    sensitivity: str | None = None
    start: str | None = strawberry.field(default=None, description="Left out, it has no history.")
    dimensions: list[str] | None = None
    totals: bool | None = None
    delay: str | None = None
    early: str | None = None
    complete_rows: str | None = None
    display_name: str | None = None
    name: str | None = None


@strawberry.input
class UpdateMonitorInput:
    monitor_urn: str
    display_name: str | None = None
    sensitivity: str | None = None
    start: str | None = None


@contextmanager
def editing(info: strawberry.Info) -> Iterator[Visit]:
    """Let only an editor in, and name the field that an error belongs to."""
    visit: Visit = info.context.visit
    if not visit.visitor.may_edit:
        raise GraphQLError(NOT_ALLOWED, extensions={"code": 403})
    try:
        yield visit
    except FieldError as error:
        field = to_camel_case(error.field)
        raise GraphQLError(f"{field}: {error}", extensions={"field": field}) from None


@strawberry.type
class MonitorMutations:
    @strawberry.mutation
    def create_monitor(self, info: strawberry.Info, input: CreateMonitorInput) -> str:
        given = {key: value for key, value in vars(input).items() if value is not None}
        with editing(info) as visit:
            name = monitors.create(visit.project, Draft(**given, backfill="start" in given))
        visit.did("created", name)
        return monitor_urn(name)

    @strawberry.mutation
    def update_monitor(self, info: strawberry.Info, input: UpdateMonitorInput) -> bool:
        given = {key: value for key, value in vars(input).items() if value is not None}
        with editing(info) as visit:
            name = stream_of(given.pop("monitor_urn"))
            stored = monitors.editable_values(monitors.editable(visit.project, name))
            monitors.edit(visit.project, name, **stored | given)
        visit.did("edited", name)
        return True

    @strawberry.mutation
    def pause_monitor(self, info: strawberry.Info, urn: str) -> bool:
        with editing(info) as visit:
            monitors.set_paused(visit.project, stream_of(urn), paused=True)
        visit.did("paused", stream_of(urn))
        return True

    @strawberry.mutation
    def resume_monitor(self, info: strawberry.Info, urn: str) -> bool:
        with editing(info) as visit:
            monitors.set_paused(visit.project, stream_of(urn), paused=False)
        visit.did("resumed", stream_of(urn))
        return True

    @strawberry.mutation
    def remove_monitor(self, info: strawberry.Info, urn: str) -> bool:
        with editing(info) as visit:
            monitors.remove(visit.client, stream_of(urn))
        visit.did("removed", stream_of(urn))
        return True
