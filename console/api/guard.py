"""Decides who may ask for what, before any route sees the request."""

import binascii
from base64 import b64decode
from collections.abc import Callable
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from config.urls import is_loopback

MAX_BODY_BYTES = 64 * 1024
_PROBES = ("/healthz", "/readyz")
_READS = ("GET", "HEAD")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: Callable[[], str | None], loopback: bool) -> None:
        self._app = app
        self._token = token
        self._loopback = loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            self._admit(scope["method"], scope["path"], Headers(scope=scope))
            pending = [{"type": "http.request", "body": await _body(receive)}]
        except HTTPException as refusal:
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await answer(scope, receive, send_guarded)
            return

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        # `curl -d` calls its JSON a form. A real form cannot carry the token, so never gets here.
        MutableHeaders(scope=scope)["Content-Type"] = "application/json"
        await self._app(scope, replay, send_guarded)

    def _admit(self, method: str, path: str, headers: Headers) -> None:
        api, reading = path.startswith("/v1/"), method in _READS
        if api and _from_another_page(headers):
            raise HTTPException(403, "another web page may not use this API")
        if reading and self._is_open(path, headers):
            return
        token = self._token()
        if token is None:
            raise HTTPException(503, "the agent has not opened its state yet, so has no token")
        if not compare_digest(_presented(headers, reading), token.encode()):
            challenge = "Bearer" if api else 'Basic realm="Shedder: the password is the token"'
            detail = "send this agent's token as 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, detail, {"WWW-Authenticate": challenge})

    def _is_open(self, path: str, headers: Headers) -> bool:
        if path in _PROBES:
            return True
        if not self._loopback:
            return path == "/metrics"
        # Under any other name the caller came through a proxy, or is a page that rebound its DNS.
        name = headers.get("host", "")
        name = name[1:].partition("]")[0] if name.startswith("[") else name.partition(":")[0]
        return is_loopback(name) and "x-forwarded-for" not in headers and "forwarded" not in headers


def _from_another_page(headers: Headers) -> bool:
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _presented(headers: Headers, reading: bool) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    # A browser sends a Basic login on its own, so that may read but never change anything.
    if scheme.lower() == "basic" and reading:
        try:
            return b64decode(credentials.encode("latin-1")).partition(b":")[2]
        except binascii.Error:
            pass
    return b""


async def _body(receive: Receive) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "the request was cut short")
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            detail = f"the body is over the limit of {MAX_BODY_BYTES // 1024} KiB"
            raise HTTPException(413, detail, {"Connection": "close"})
        if not message.get("more_body"):
            return bytes(body)
