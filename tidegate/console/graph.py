"""GraphQL: monitors, their backfill status and estimates, and retries."""

import json
import logging
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any

import strawberry
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from graphql import GraphQLError
from strawberry.extensions import AddValidationRules, MaskErrors, MaxTokensLimiter

from tidegate.client.datasets import monitor_urn, stream_of
from tidegate.client.health import Health
from tidegate.client.views.finding import Search
from tidegate.client.views.incidents import Case, cases
from tidegate.client.views.overview import Summary, summaries
from tidegate.console import graph_buckets
from tidegate.console.graph_incidents import IncidentMutations, IncidentQueries
from tidegate.console.graph_monitors import MonitorMutations, editing
from tidegate.console.query_size import LimitSize
from tidegate.console.spelling import local
from tidegate.console.visit import Reader, Visit
from tidegate.errors import TidegateError, describe
from tidegate.store import JobState

router = APIRouter()

_MOST_TOKENS = 500

_log = logging.getLogger(__name__)

strawberry.enum(JobState, name="BackfillState")


@strawberry.type
class BackfillStatus:
    state: JobState
    percent: int
    last_evaluated: datetime | None
    error: str | None


@strawberry.type
class Monitor:
    urn: str
    stream: str
    display_name: str
    enabled: bool
    tags: list[str]
    metrics: list[str]
    interval: str
    timezone: str
    health: str
    error: str | None
    warning: str | None
    behind_seconds: float | None
    published_until: datetime | None
    gaps: int
    anomalies: int
    open_incidents: int
    muted_until: datetime | None
    backfill_status: BackfillStatus | None


@strawberry.input
class RetryMonitorBackfillInput:
    monitor_urn: str
    hard_reset: bool | None = False


@dataclass
class _Context:
    visit: Visit

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """Read once, however many fields of a query ask."""
        return {found.stream.name: found for found in summaries(self.visit.project)}

    @cached_property
    def cases(self) -> list[Case]:
        return cases(self.visit.project)


@strawberry.type
class Query(IncidentQueries):
    @strawberry.field
    def monitors(
        self,
        info: strawberry.Info[_Context],
        backfill_state: JobState | None = None,
        health: str | None = None,
        search: str | None = None,
        tag: str | None = None,
    ) -> list[Monitor]:
        if health not in (None, *Health):
            raise GraphQLError(f"health is one of: {', '.join(Health)}.")
        wanted = Search(search or "", tag or "")
        return [
            _monitor(found)
            for found in info.context.summaries.values()
            if backfill_state in (None, found.status.backfill_state)
            if health in (None, found.health) and wanted.finds_stream(found.stream)
        ]

    @strawberry.field
    def monitor(self, info: strawberry.Info[_Context], urn: str) -> Monitor | None:
        found = info.context.summaries.get(stream_of(urn))
        return _monitor(found) if found else None

    @strawberry.field
    def estimates(
        self,
        info: strawberry.Info[_Context],
        urn: str,
        metric: str | None = None,
        dimensions: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> list[graph_buckets.Estimate]:
        project = info.context.visit.project
        return graph_buckets.estimates(project, stream_of(urn), metric, dimensions, since, until)

    @strawberry.field
    def partial_buckets(
        self,
        info: strawberry.Info[_Context],
        urn: str,
        since: str | None = None,
        until: str | None = None,
    ) -> list[graph_buckets.PartialBucket]:
        return graph_buckets.partial(info.context.visit.project, stream_of(urn), since, until)


@strawberry.type
class Mutation(MonitorMutations, IncidentMutations):
    @strawberry.mutation
    def retry_monitor_backfill(
        self, info: strawberry.Info[_Context], input: RetryMonitorBackfillInput
    ) -> bool:
        with editing(info) as visit:
            name = stream_of(input.monitor_urn)
            visit.client.retry(name, hard_reset=bool(input.hard_reset), run=False)
        visit.did("hard reset" if input.hard_reset else "retried", name)
        return True


def _monitor(summary: Summary) -> Monitor:
    stream, status, backfill = summary.stream, summary.status, None
    if status.backfill_state:
        backfill = BackfillStatus(
            state=status.backfill_state,
            percent=status.backfill_percent or 0,
            last_evaluated=status.last_evaluated,
            error=status.error if status.backfill_state in ("FAILED", "REJECTED") else None,
        )
    return Monitor(
        urn=monitor_urn(stream.name),
        stream=stream.name,
        display_name=summary.title,
        enabled=status.enabled,
        tags=list(stream.tags),
        metrics=list(stream.metrics),
        interval=stream.interval,
        timezone=stream.timezone,
        health=summary.health.value,
        error=status.error,
        warning=status.warning,
        behind_seconds=status.behind_seconds,
        published_until=status.published_until,
        gaps=status.gaps,
        anomalies=status.anomalies,
        open_incidents=status.open_incidents,
        muted_until=local(status.muted_until, stream.timezone) if status.muted_until else None,
        backfill_status=backfill,
    )


def _is_unexpected(error: GraphQLError) -> bool:
    cause = error.original_error
    if cause is None or isinstance(cause, TidegateError | GraphQLError):
        return False
    _log.error("A GraphQL request failed: %s", describe(cause))
    return True


schema = strawberry.Schema(
    Query,
    Mutation,
    extensions=[
        lambda: MaxTokensLimiter(_MOST_TOKENS),
        lambda: AddValidationRules([LimitSize]),
        lambda: MaskErrors(_is_unexpected, "The server failed. Its log says why."),
    ],
)


async def _body(request: Request) -> Any:
    try:
        return json.loads(await request.body())
    except (ValueError, RecursionError):
        return None


# Not the library's own route, which would wait for the store on the event loop.
@router.post("/graphql")
def graphql(visit: Reader, body: Annotated[Any, Depends(_body)]) -> Response:
    match body:
        case {"query": str(query)} if query and isinstance(body.get("variables") or {}, dict):
            pass
        case _:
            return _refused('Send JSON, such as {"query": "{ monitors { urn } }"}.')
    operation = body.get("operationName")
    try:
        result = schema.execute_sync(
            query,
            body.get("variables") or None,
            _Context(visit),
            operation_name=str(operation) if operation else None,
        )
    except Exception as error:
        return _refused(describe(error))
    errors = [error.formatted for error in result.errors or ()]
    answer = {"data": result.data, **({"errors": errors} if errors else {})}
    return Response(json.dumps(answer), media_type="application/json")


def _refused(message: str) -> Response:
    text = message.encode(errors="replace").decode()
    return JSONResponse({"errors": [{"message": text}]}, 400)
