"""The routes that only read."""

from fastapi import APIRouter, Request, Response

from tidegate.client import monitors
from tidegate.client.health import Health
from tidegate.client.views.detail import Choice, Limits, detail, is_busy
from tidegate.client.views.finding import Search
from tidegate.client.views.front import front
from tidegate.client.views.incidents import cases
from tidegate.console.visit import Reader

router = APIRouter()

_PATIENCE = 1.0


@router.get("/")
def streams(
    visit: Reader, search: str = "", tag: str = "", health: Health | None = None, page: int = 1
) -> Response:
    return visit.page(
        "overview.html",
        front=front(visit.project, Search(search, tag), health, page),
        query={"search": search, "tag": tag, "health": health},
        now=visit.project.clock.now(),
    )


@router.get("/streams/{name}")
def stream(
    visit: Reader,
    name: str,
    period: str | None = None,
    since: str | None = None,
    until: str | None = None,
    series: str | None = None,
    search: str = "",
    metric: str | None = None,
) -> Response:
    project, summary = visit.project, visit.summary(name)
    choice = Choice(period, since or None, until or None, series, search, metric)
    # Asked before the points are read, so that a page with old ones always refreshes.
    busy = is_busy(project, summary)
    summary, found = detail(project, summary, choice, Limits())
    return visit.page(
        "stream.html",
        summary=summary,
        busy=busy,
        choice=choice,
        detail=found,
        cases=[case for case in cases(project, only_open=True) if case.concerns(name)],
        now=project.clock.now(),
        editable=summary.record and monitors.is_editable(project, summary.record),
    )


@router.get("/streams/{name}/job")
def job(visit: Reader, name: str) -> Response:
    summary = visit.summary(name)
    return visit.page("job.html", summary=summary, busy=is_busy(visit.project, summary))


# A POST, because it may cost a query: no link or crawler should set it off.
@router.post("/streams/{name}/completeness")
def completeness(visit: Reader, request: Request, name: str) -> Response:
    stream = visit.summary(name).stream
    if curve := request.app.state.curves.get(stream, _PATIENCE):
        return visit.page("curve.html", curve=curve, zone=stream.timezone)
    return Response(status_code=202)
