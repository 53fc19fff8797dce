"""Routes answer with the agent's own structs. This encodes them and describes them for OpenAPI."""

from collections.abc import Awaitable, Callable
from functools import wraps
from http import HTTPStatus
from inspect import signature
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Depends, Request, Response

from shedder.agent import Agent

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])


class Error(msgspec.Struct):
    detail: str


REFUSALS = {
    400: "The body is not JSON",
    401: "The token is missing or wrong",
    403: "Sent by another web page",
    404: "No such drain or replay",
    409: "Clashes with something under way",
    413: "The body is too large",
    422: "A value is wrong, or names something that does not exist",
    503: "The agent is a standby, or its broker or state is out of reach",
}


async def _agent(request: Request) -> Agent:
    agent: Agent = request.app.state.agent
    return agent


ThisAgent = Annotated[Agent, Depends(_agent)]


class Routes:
    """Handlers are coroutines, so that they run on the agent's loop and never race with it."""

    def __init__(self) -> None:
        self.router = APIRouter(prefix="/v1")
        self._answers: dict[tuple[str, str], dict[int, object]] = {}

    def add(
        self, method: str, path: str, answers: dict[int, object] | None = None
    ) -> Callable[[Handler], Handler]:
        """`answers` gives the type for each status. By default it is 200 and the return type."""

        def register(handler: Handler) -> Handler:
            types = answers or {200: signature(handler).return_annotation}
            statuses = {kind: status for status, kind in types.items()}

            @wraps(handler)
            async def encoded(**arguments: object) -> Response:
                answer = await handler(**arguments)
                status = statuses.get(type(answer), 200)
                return Response(msgspec.json.encode(answer), status, media_type="application/json")

            self._answers[f"/v1{path}", method.lower()] = types
            self.router.add_api_route(
                path, encoded, methods=[method], response_model=None, operation_id=handler.__name__
            )
            return handler

        return register

    def describe(self, document: dict[str, Any]) -> None:
        for (path, method), types in self._answers.items():
            (refusal, *schemas), components = msgspec.json.schema_components(
                [Error, *types.values()], ref_template="#/components/schemas/{name}"
            )
            document["components"]["schemas"].update(components)
            operation = document["paths"][path][method]
            operation["responses"] = {
                str(code): _response(HTTPStatus(code).phrase, schema)
                for code, schema in zip(types, schemas, strict=True)
            } | {str(code): _response(why, refusal) for code, why in REFUSALS.items()}
            operation["security"] = [{"token": []}, {}] if method == "get" else [{"token": []}]


def _response(description: str, schema: object) -> dict[str, object]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
