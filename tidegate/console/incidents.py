"""The routes that show incidents, give verdicts on them, and mute their streams."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Response
from fastapi.responses import RedirectResponse

from tidegate.client.views.detail import Choice
from tidegate.client.views.finding import Search, page_of
from tidegate.client.views.incident import story
from tidegate.client.views.incidents import Case, case_of, cases
from tidegate.console.visit import Editor, Reader, Visit
from tidegate.errors import ConfigError, describe

router = APIRouter()


def _case(visit: Reader, number: int) -> Case:
    try:
        return case_of(visit.project, number)
    except ConfigError as error:
        raise HTTPException(404, str(error)) from None


Asked = Annotated[Case, Depends(_case)]


@router.get("/incidents")
def listing(
    visit: Reader,
    state: Literal["open", "resolved"] | None = None,
    stream: str = "",
    search: str = "",
    tag: str = "",
    page: int = 1,
) -> Response:
    wanted = Search(search, tag)
    found = [
        case
        for case in cases(visit.project, only_open=state == "open")
        if case.fits(wanted) and (not stream or case.concerns(stream))
        if not (state == "resolved" and case.is_open)
    ]
    return visit.page(
        "incidents.html",
        found=page_of(found, page),
        query={"state": state, "stream": stream, "search": search, "tag": tag},
        tags=sorted({name for each in visit.project.streams().values() for name in each.tags}),
        now=visit.project.clock.now(),
    )


@router.get("/incidents/{number}")
def show(
    visit: Reader,
    case: Asked,
    since: str = "",
    until: str = "",
    series: str | None = None,
    metric: str | None = None,
    page: int = 1,
) -> Response:
    choice = Choice(since=since or None, until=until or None, series=series, metric=metric)
    return _page(visit, case, choice, page)


@router.post("/incidents/{number}/dismiss")
def dismiss(visit: Editor, case: Asked) -> Response:
    visit.client.dismiss(case.incident.id)
    visit.did("dismissed", f"Incident {case.incident.id}")
    return _back_to(case.incident.id)


@router.post("/incidents/{number}/confirm")
def confirm(visit: Editor, case: Asked) -> Response:
    visit.client.confirm(case.incident.id)
    visit.did("confirmed", f"Incident {case.incident.id}")
    return _back_to(case.incident.id)


@router.post("/incidents/{number}/mute")
def mute(
    visit: Editor,
    case: Asked,
    until: Annotated[str, Form()] = "",
    reason: Annotated[str, Form()] = "",
) -> Response:
    if (record := case.mutable) is None:
        raise ConfigError(f"A mute would not silence incident {case.incident.id}.")
    try:
        visit.client.mute(record.name, until, reason=reason)
    except ConfigError as error:
        refused = {"until": until, "reason": reason, "error": describe(error)}
        return _page(visit, case, Choice(), refused=refused)
    visit.did("muted", record.name)
    return _back_to(case.incident.id)


@router.post("/streams/{name}/unmute")
def unmute(visit: Editor, name: str, incident: Annotated[int | None, Form()] = None) -> Response:
    visit.summary(name)
    visit.client.unmute(name)
    to_stream = visit.did("unmuted", name)
    return _back_to(incident) if incident else to_stream


def _page(
    visit: Visit,
    case: Case,
    choice: Choice,
    page: int = 1,
    refused: dict[str, str] | None = None,
) -> Response:
    return visit.page(
        "incident.html",
        400 if refused else 200,
        story=story(visit.project, case, choice, page),
        asked=choice,
        refused=refused,
        now=visit.project.clock.now(),
    )


def _back_to(number: int) -> Response:
    return RedirectResponse(f"/incidents/{number}", 303)
