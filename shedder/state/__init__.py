"""What an agent keeps between runs. Cheap to import, as the CLI finds its token here."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from shedder.state.store import META, StateError, Store

if TYPE_CHECKING:
    from pydantic import SecretStr

__all__ = ["StateError", "Store", "open_store", "stored_token"]


def open_store(where: "Path | SecretStr | str", site: str, agent: str) -> Store:
    """One agent's store, in a folder or at a Redis URL. Reading it creates and locks nothing."""
    if isinstance(where, Path):
        from shedder.state.folder import FolderStore

        return FolderStore(where, site, agent)

    from shedder.state.shared import RedisStore

    return RedisStore(where if isinstance(where, str) else where.get_secret_value(), site, agent)


def stored_token(where: "Path | SecretStr | str", site: str, agent: str) -> str | None:
    """The API token that the agent generated, if it has ever run."""
    with closing(open_store(where, site, agent)) as store:
        token = store.get(META, "token")
    return token.decode() if token else None
