"""Puts the routes, the pages and the guard together."""

import asyncio
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from msgspec import json
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp

from config.urls import is_loopback
from console.api import changes, looks
from console.api.answers import Error
from console.api.guard import Guard
from console.metrics import Metrics
from shedder.agent import Agent
from shedder.state import StateError
from shedder.views import Conflict, Invalid, NotFound, Unavailable

STATIC = Path(__file__).parents[1] / "static"
_STATUSES = {NotFound: 404, Conflict: 409, Invalid: 422, Unavailable: 503, StateError: 503}
_PLAINLY = {
    "extra_forbidden": "unknown key; /docs lists the keys",
    "missing": "is required",
    "list_type": 'expected a list, such as ["a"]',
    "timezone_aware": "needs its UTC offset, such as 2030-06-01T02:00+02:00 or 2030-06-01T00:00Z",
}


def build(agent: Agent) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.agent = agent
    metrics = Metrics(agent)
    app.include_router(looks.routes.router)
    app.include_router(changes.routes.router)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_exception_handler(RequestValidationError, _wrong_input)
    for kind, status in _STATUSES.items():
        app.add_exception_handler(kind, partial(_refuse, status))
    route = partial(app.api_route, methods=["GET", "HEAD"], include_in_schema=False)

    @route("/healthz")
    async def healthz() -> Response:
        return _probe(not agent.stalled, "the loop has stalled")

    @route("/readyz")
    async def readyz() -> Response:
        return _probe(agent.ready, "standby" if agent.standby else "not connected to the broker")

    @route("/metrics")
    async def scrape() -> Response:
        text = await asyncio.to_thread(metrics.snapshot().render)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @route("/")
    async def dashboard() -> Response:
        return FileResponse(STATIC / "dashboard.html")

    @route("/docs")
    async def docs() -> Response:
        return FileResponse(STATIC / "docs.html")

    @route("/openapi.json")
    async def openapi() -> Response:
        return Response(json.encode(describe()), media_type="application/json")

    return Guard(app, lambda: agent.token, is_loopback(agent.settings.http.listen.host))


@cache
def describe() -> dict[str, Any]:
    document = get_openapi(
        title="Shedder",
        version=version("global-shedder"),
        routes=[*looks.routes.router.routes, *changes.routes.router.routes],
    )
    looks.routes.describe(document)
    changes.routes.describe(document)
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document


def _probe(good: bool, otherwise: str) -> Response:
    return PlainTextResponse("ok\n") if good else PlainTextResponse(f"{otherwise}\n", 503)


async def _refuse(status: int, _: Request, error: Exception) -> Response:
    return Response(json.encode(Error(str(error))), status, media_type="application/json")


async def _wrong_input(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    problems = []
    for each in error.errors():
        if each["type"] == "json_invalid":
            return await _refuse(400, request, Invalid(f"not JSON: {each['ctx']['error']}"))
        key = ".".join(map(str, each["loc"][1:] or each["loc"]))
        why = _PLAINLY.get(each["type"], each["msg"])
        if each["type"] == "missing" and key == "body":
            why = "send a JSON object; {} takes every default"
        problems.append(f"{key}: {why.removeprefix('Value error, ')}")
    return await _refuse(422, request, Invalid("\n".join(problems)))
