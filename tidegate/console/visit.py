"""What a route is handed: the client, and a visitor who has been let in."""

import logging
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from tidegate.client.api import Client
from tidegate.client.project import Project
from tidegate.client.views.overview import Summary, summaries
from tidegate.console.access import LOCAL, NOT_ALLOWED, Visitor
from tidegate.console.render import render, stream_url
from tidegate.errors import ConfigError

COOKIE = "tidegate_session"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Visit:
    client: Client
    visitor: Visitor

    @property
    def project(self) -> Project:
        return self.client._project

    def summary(self, name: str) -> Summary:
        try:
            return summaries(self.project, [name])[0]
        except ConfigError as error:
            raise HTTPException(404, str(error)) from None

    def page(self, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
        return page(self.visitor, template, status, broken=self.project.broken, **context)

    def did(self, what: str, stream: str) -> RedirectResponse:
        """Log a change, and show its stream."""
        _log.info("%s: %s by %s.", stream, what, self.visitor.name)
        return RedirectResponse(stream_url(stream), 303)


def page(visitor: Visitor | None, template: str, status: int, /, **context: object) -> HTMLResponse:
    text = render(
        template,
        served=True,
        may_edit=bool(visitor and visitor.may_edit),
        holder=None if visitor is LOCAL else visitor,
        **context,
    )
    return HTMLResponse(text.encode(errors="replace"), status)


def visitor_of(request: Request) -> Visitor | None:
    given = request.headers.get("authorization"), request.cookies.get(COOKIE)
    visitor: Visitor | None = request.app.state.access.visitor(*given)
    return visitor


def _reader(request: Request) -> Visit:
    if (visitor := visitor_of(request)) is None:
        raise HTTPException(401, "This needs a token.", {"WWW-Authenticate": "Bearer"})
    visit = Visit(request.app.state.client, visitor)
    visit.project.reload()
    return visit


Reader = Annotated[Visit, Depends(_reader)]


def _editor(visit: Reader) -> Visit:
    if not visit.visitor.may_edit:
        raise HTTPException(403, NOT_ALLOWED)
    return visit


Editor = Annotated[Visit, Depends(_editor)]
