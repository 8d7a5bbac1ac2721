"""Puts the console together: its routes, signing in, and how an error is shown."""

import logging
import re
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, FastAPI, Form, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from tidegate.client.api import Client
from tidegate.console import forms, graph, incidents, metrics, pages
from tidegate.console.access import SESSION_SECONDS, Access
from tidegate.console.completeness import Curves
from tidegate.console.guard import Guard
from tidegate.console.visit import COOKIE, Reader, page, visitor_of
from tidegate.errors import ConfigError, StoreError, TidegateError, describe
from tidegate.store import streams

router = APIRouter()

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")

_log = logging.getLogger(__name__)


def create_app(client: Client) -> FastAPI:
    """Tokens and hosts are read once, so that no edit of the file can open a running console."""
    config = client._project.site.console_config()
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.client, app.state.access, app.state.curves = client, Access(config), Curves(client)
    app.add_middleware(Guard, hosts=config.hosts, has_tokens=bool(config.tokens))
    app.mount("/static", StaticFiles(packages=[("tidegate.console", "static")]))
    for routes in (router, pages.router, incidents.router, forms.router, graph.router):
        app.include_router(routes)
    for kind in (HTTPException, RequestValidationError, TidegateError, Exception):
        app.add_exception_handler(kind, _show_error)
    return app


@router.api_route("/healthz", methods=["GET", "HEAD"])
def healthz(request: Request) -> Response:
    """Needs no token, and so tells no more than whether the store answers."""
    try:
        streams.named(request.app.state.client._project.store(), "")
    except StoreError as error:
        _log.error("%s", describe(error))
        return PlainTextResponse("The store does not answer.\n", 503)
    return PlainTextResponse("ok\n")


@router.get("/metrics")
def scrape(visit: Reader) -> Response:
    return Response(metrics.exposition(visit.client.statuses()), media_type=metrics.CONTENT_TYPE)


@router.get("/sign-in")
def sign_in_form(request: Request, then: str = "/") -> Response:
    if request.app.state.access.is_open:
        return RedirectResponse("/", 303)
    return page(None, "sign_in.html", 200, then=then, error=None)


@router.post("/sign-in")
def sign_in(
    request: Request, token: Annotated[str, Form()] = "", then: Annotated[str, Form()] = "/"
) -> Response:
    if (session := request.app.state.access.sign_in(token)) is None:
        return page(None, "sign_in.html", 401, then=then, error="This token is not known.")
    response = RedirectResponse(then if _OWN_PATH.fullmatch(then) else "/", 303)
    # Behind a proxy, only the browser knows that it speaks HTTPS.
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        COOKIE, session, SESSION_SECONDS, secure=secure, httponly=True, samesite="lax"
    )
    return response


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    request.app.state.access.sign_out(request.cookies.get(COOKIE))
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(COOKIE)
    return response


def _show_error(request: Request, error: Exception) -> Response:
    status, message, headers = _explained(error)
    path, query = request.url.path, request.url.query
    if path == "/graphql":
        return JSONResponse({"errors": [{"message": message}]}, status, headers)
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(f"{message}\n", status, headers)
    if status == 401:
        then = f"{path}{query and '?'}{query}" if request.method == "GET" else "/"
        return RedirectResponse(f"/sign-in?{urlencode({'then': then})}", 303)
    return page(visitor_of(request), "error.html", status, code=status, message=message)


def _explained(error: Exception) -> tuple[int, str, dict[str, str]]:
    match error:
        case HTTPException():
            return error.status_code, error.detail, dict(error.headers or {})
        case RequestValidationError():
            return 400, f"{error.errors()[0]['loc'][-1]} is missing or wrong.", {}
        case ConfigError():
            return 400, describe(error), {}
        case TidegateError():
            return 503, describe(error), {}
    _log.error("A request failed: %s", describe(error))
    return 500, "The server failed. Its log says why.", {}
