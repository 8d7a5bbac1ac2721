"""The routes that create, edit, pause, remove and retry."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Annotated, Any
from zoneinfo import available_timezones

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse

from tidegate.client import drafts, monitors
from tidegate.client.drafts import Draft
from tidegate.console.form_words import LABELS, Problem
from tidegate.console.visit import Editor, Visit
from tidegate.errors import ConfigError, TidegateError
from tidegate.metrics.formulas import FORMULAS
from tidegate.values.columns import TIMES, Column

router = APIRouter()

Field = Annotated[str, Form()]


async def _draft(request: Request) -> Draft:
    form = await request.form()
    given: dict[str, Any] = {}
    for key, usual in asdict(Draft()).items():
        if values := [str(value) for value in form.getlist(key)]:
            # The field's default tells a list and a checkbox from text.
            given[key] = tuple(values) if usual == () else type(usual)(values[-1])
    return Draft(**given)


Filled = Annotated[Draft, Depends(_draft)]


@router.get("/monitors/new")
def new_monitor(visit: Editor, connection: str = "", table: str = "") -> Response:
    known = monitors.connections(visit.project)
    connection = connection or (known[0] if len(known) == 1 else "")
    return _monitor_form(visit, Draft(connection, table, backfill=True))


@router.post("/monitors/draft")
def change_table(
    visit: Editor, draft: Filled, shown_connection: Field = "", had_times: Field = ""
) -> Response:
    """Give the form the choices of another connection or table, and keep what it holds."""
    table = draft.table if draft.connection == shown_connection else ""
    snapshot = bool(had_times) and not draft.timestamp
    return _monitor_form(visit, replace(draft, table=table), snapshot=snapshot)


@router.post("/monitors/new")
def create_monitor(visit: Editor, draft: Filled) -> Response:
    try:
        return visit.did("created", monitors.create(visit.project, draft))
    except TidegateError as error:
        return _monitor_form(visit, draft, Problem.of(error))


@router.get("/monitors/lookback")
def lookback(visit: Editor, unit: str, timezone: str) -> dict[str, str]:
    found = monitors.lookback_of_new(visit.project, unit, timezone)
    return {"min": str(found.earliest), "max": str(found.latest), "suggested": str(found.suggested)}


@router.get("/streams/{name}/edit")
def edit_form(visit: Editor, name: str) -> Response:
    return _edit_form(visit, name, {})


@router.post("/streams/{name}/edit")
def edit(
    visit: Editor, name: str, start: Field = "", display_name: Field = "", sensitivity: Field = ""
) -> Response:
    given = {"start": start, "display_name": display_name, "sensitivity": sensitivity}
    try:
        monitors.edit(visit.project, name, **given)
    except TidegateError as error:
        return _edit_form(visit, name, given, Problem.of(error))
    return visit.did("edited", name)


@router.get("/streams/{name}/pause")
@router.get("/streams/{name}/resume")
@router.get("/streams/{name}/remove")
def ask(visit: Editor, request: Request, name: str) -> Response:
    summary, action = visit.summary(name), request.url.path.rpartition("/")[2]
    monitors.editable(visit.project, name)
    return visit.page("ask.html", summary=summary, action=action)


@router.post("/streams/{name}/pause")
def pause(visit: Editor, name: str) -> Response:
    monitors.set_paused(visit.project, name, paused=True)
    return visit.did("paused", name)


@router.post("/streams/{name}/resume")
def resume(visit: Editor, name: str) -> Response:
    monitors.set_paused(visit.project, name, paused=False)
    return visit.did("resumed", name)


@router.post("/streams/{name}/remove")
def remove(visit: Editor, name: str, confirm: Field = "") -> Response:
    if confirm != name:
        raise ConfigError("Removing a monitor must be confirmed.")
    monitors.remove(visit.client, name)
    visit.did("removed", name)
    return RedirectResponse("/", 303)


@router.post("/streams/{name}/retry")
def retry(visit: Editor, name: str) -> Response:
    visit.summary(name)
    visit.client.retry(name, run=False)
    return visit.did("retried", name)


@router.post("/streams/{name}/accept")
def accept(visit: Editor, name: str) -> Response:
    visit.summary(name)
    visit.client.accept(name)
    return visit.did("failed checks accepted", name)


@router.get("/streams/{name}/reset")
def confirm_reset(visit: Editor, name: str) -> Response:
    return visit.page("reset.html", summary=visit.summary(name))


@router.post("/streams/{name}/reset")
def reset(visit: Editor, name: str, confirm: Field = "") -> Response:
    visit.summary(name)
    if confirm != name:
        raise ConfigError("A hard reset must be confirmed.")
    visit.client.retry(name, hard_reset=True, run=False)
    return visit.did("hard reset", name)


def _monitor_form(
    visit: Visit, draft: Draft, problem: Problem | None = None, *, snapshot: bool = False
) -> Response:
    """Show as much of the form as the choices so far allow."""
    project = visit.project
    tables: Sequence[str] = []
    columns: Sequence[Column] = []
    lost: list[str] = []
    # A source that has just failed would only keep the person waiting again.
    asks = not problem or problem.status == 400
    try:
        if asks and draft.connection:
            tables = monitors.tables(project, draft.connection)
        if asks and draft.table:
            columns = monitors.table_of(project, draft.connection, draft.table, tables).columns
    except TidegateError as error:
        problem = problem or Problem.of(error)
    if columns and not problem:
        draft, lost = drafts.fitted(draft, columns, snapshot=snapshot)
    try:
        limits = monitors.lookback_of_new(project, draft.unit, draft.timezone)
    except ConfigError:
        limits = monitors.lookback_of_new(project, Draft.unit, Draft.timezone)
    if not (draft.start or (problem and problem.field == "start")):
        draft = replace(draft, start=str(limits.suggested))
    return visit.page(
        "new.html",
        problem.status if problem else 200,
        problem=problem,
        labels=LABELS,
        draft=draft,
        lost=lost,
        connections=monitors.connections(project),
        tables=tables,
        columns=columns,
        times=[column for column in columns if column.kind in TIMES],
        metrics=drafts.METRICS,
        combining=[name for name, formula in FORMULAS.items() if formula.combines],
        others=[(n, f"{n} ({s.schedule})") for n, s in sorted(project.streams().items())],
        zones=_zones(),
        lookback=limits,
    )


def _edit_form(
    visit: Visit, name: str, given: dict[str, str], problem: Problem | None = None
) -> Response:
    summary, record = visit.summary(name), monitors.editable(visit.project, name)
    return visit.page(
        "edit.html",
        problem.status if problem else 200,
        problem=problem,
        labels=LABELS,
        summary=summary,
        form=monitors.editable_values(record) | given,
        is_sensitive=bool(monitors.sensitive_section(record.config)),
        lookback=monitors.lookback_of(visit.project, record),
    )


@cache
def _zones() -> list[str]:
    return ["UTC", *sorted(zone for zone in available_timezones() if "/" in zone)]
