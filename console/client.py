"""How the commands find the agent and talk to it."""

import os
from pathlib import Path
from typing import Any

import httpx

from console.options import SITE_FILE
from console.output import Failure

DEFAULT_URL = "http://127.0.0.1:8480"


class Client:
    """Reads only what it needs of the settings, so it works without the brokers' secrets."""

    def __init__(self, config: Path | None, url: str | None) -> None:
        # A token found beside us is for our own agent, and is never sent to some other --url.
        self._file = config or (SITE_FILE if not url and SITE_FILE.exists() else None)
        self.url = (url or self._address()).rstrip("/")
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
        def send() -> httpx.Response:
            return httpx.request(
                method,
                f"{self.url}/v1/{path}",
                params=_given(query),
                json=body,
                headers={b"Authorization": f"Bearer {self._token}".encode()} if self._token else {},
                timeout=httpx.Timeout(30, connect=5),
                # Loading certificates is slow, and a proxy would see the token in clear.
                verify=self.url.startswith("https:"),
                trust_env=self.url.startswith("https:"),
            )

        try:
            response = send()
            if response.status_code == 401 and (token := self._own_token()):
                self._token = token
                response = send()
            answer = response.json()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise NoAnswer(
                f"No answer from an agent at {self.url}: {error}. "
                "Start it with `shedder run`, or point at it with --config or --url."
            ) from None
        except ValueError:
            raise Failure(f"What answers at {self.url} is not a Shedder agent.") from None
        if response.status_code == 401:
            raise Failure(
                f"The agent at {self.url} needs its token: "
                "give --config with its settings, or set SHEDDER_TOKEN."
            )
        if response.is_error:
            detail = answer.get("detail") if isinstance(answer, dict) else None
            kind = NoAnswer if response.status_code == 503 else Failure
            raise kind(str(detail or f"{self.url} answered {response.status_code}."))
        return answer

    def _address(self) -> str:
        if self._file is None:
            return DEFAULT_URL
        from config.contact import listen_url

        return listen_url(self._file)

    def _own_token(self) -> str | None:
        return token_of(self._file) if self._file else None


class NoAnswer(Failure):
    """The agent may be restarting."""


def token_of(file: Path) -> str | None:
    from config.contact import load_contact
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
