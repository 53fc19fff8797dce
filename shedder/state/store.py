"""The one interface to stored state: tables of bytes, in the order of their keys."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping

FORMAT = b"1"
META = "meta"
LAST = "\U0010ffff"  # sorts after every key

Rows = Mapping[tuple[str, str], bytes | None]  # by table and key; None removes the row


class StateError(Exception):
    """The state cannot be used. The text names the cause and holds no secret."""


class Unreachable(StateError):
    """The state cannot be used now, but may be later."""


class Store(ABC):
    """Every method blocks, and may be called from any thread."""

    name: str  # where it is, for messages
    shared: bool  # whether a second agent waits as a standby, or is refused

    @abstractmethod
    def read(
        self, table: str, start: str = "", end: str = LAST, last: int | None = None
    ) -> list[tuple[str, bytes]]:
        """The rows from `start` to `end`, both included, or only the `last` of them."""

    @abstractmethod
    def write(self, rows: Rows) -> None:
        """All or nothing."""

    @abstractmethod
    def drop(self, table: str, before: str) -> None: ...

    @abstractmethod
    def establish(self, key: str, value: bytes) -> bytes:
        """Set a `META` row unless it is set already, and return what it holds."""

    @abstractmethod
    def claim(self, owner: str, seconds: float) -> bool:
        """Take or renew the right to be the active agent, unless another has it."""

    @abstractmethod
    def rival(self, owner: str) -> bool:
        """Whether another has taken that right."""

    @abstractmethod
    def release(self, owner: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def get(self, table: str, key: str) -> bytes | None:
        return dict(self.read(table, key, key)).get(key)

    def check_format(self) -> None:
        if (found := self.get(META, "format")) not in (None, FORMAT):
            raise StateError(
                f"the state in {self.name} has format {found!r}, and this version of Shedder reads"
                f" format {FORMAT!r}. It is unchanged: upgrade, or set another `state`"
            )

    def prepared(self) -> bool:
        return self.get(META, "format") is not None

    def prepare(self, token: str | None) -> str:
        """Make the store ready for an agent, and return its API token (`token`, if it has none)."""
        self.check_format()
        self.establish("format", FORMAT)
        return self.establish("token", (token or secrets.token_urlsafe(32)).encode()).decode()


def time_key(at: float) -> str:
    """A key that sorts by time."""
    return f"{min(max(at, 0.0), 9e11):019.6f}"
