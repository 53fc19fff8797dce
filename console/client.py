"""How the commands find the agent and talk to it."""

import json
import os
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from config.contact import listen_url, load_contact
from config.urls import Address
from console.options import SITE_FILE
from console.output import Failure

TIMEOUT = 30.0


class Client:
    """Reads only what it needs of the settings, so it works without the brokers' secrets."""

    def __init__(self, config: Path | None, url: str | None) -> None:
        # A token found beside us is for our own agent, and is never sent to some other --url.
        self._file = config or (SITE_FILE if not url and SITE_FILE.exists() else None)
        self.url = (url or (listen_url(self._file) if self._file else Address().url)).rstrip("/")
        if "://" not in self.url:
            self.url = f"http://{self.url}"
        self._token = os.environ.get("SHEDDER_TOKEN", "").strip()

    def get(self, path: str, **query: Any) -> Any:
        return self._call("GET", path, query)

    def post(self, path: str, **body: object) -> Any:
        return self._call("POST", path, {}, _given(body))

    def delete(self, path: str, **query: Any) -> Any:
        return self._call("DELETE", path, query)

    def _call(self, method: str, path: str, query: dict[str, Any], body: object = None) -> Any:
        target = f"/v1/{path}?{urlencode(_given(query), errors='replace')}"
        status, answer = self._send(method, target, body)
        if status == 401 and self._file and (token := token_of(self._file)):
            self._token = token
            status, answer = self._send(method, target, body)
        if status == 401:
            raise Failure(
                f"The agent at {self.url} needs its token: "
                "give --config with its settings, or set SHEDDER_TOKEN."
            )
        if status >= 300:
            detail = answer.get("detail") if isinstance(answer, dict) else None
            kind = NoAnswer if status == 503 else Failure
            raise kind(str(detail or f"{self.url} answered {status}."))
        return answer

    def _send(self, method: str, target: str, body: object) -> tuple[int, Any]:
        """http.client starts quickest, and takes the token through no proxy and no redirect."""
        headers = {"Authorization": f"Bearer {self._token}".encode()} if self._token else {}
        try:
            url = urlsplit(self.url)
            kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
            with closing(kind(url.netloc, timeout=TIMEOUT)) as connection:
                content = None if body is None else json.dumps(body)
                connection.request(method, url.path + target, content, headers)
                response = connection.getresponse()
                return response.status, json.load(response)
        except (OSError, HTTPException) as error:
            raise NoAnswer(
                f"No answer from an agent at {self.url}: {error}. "
                "Start it with `shedder run`, or point at it with --config or --url."
            ) from None
        except ValueError:
            raise Failure(f"{self.url} is not the address of a Shedder agent.") from None


class NoAnswer(Failure):
    """The agent may be restarting."""


def token_of(file: Path) -> str | None:
    from shedder.state import StateError, stored_token

    contact = load_contact(file)
    if contact.http.token:
        return contact.http.token.get_secret_value()
    try:
        return stored_token(contact.state, contact.site, contact.agent)
    except StateError as error:
        raise Failure(f"Cannot read the agent's token: {error}") from None


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, [])}
