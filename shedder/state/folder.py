"""State in a SQLite file, for an agent with no standby."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from shedder.state.store import LAST, META, Rows, StateError, Store

# With a write-ahead log, a commit survives the process being killed without waiting for the disk.
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS rows (tab TEXT, key TEXT, value BLOB, PRIMARY KEY (tab, key));
"""


class FolderStore(Store):
    shared = False

    def __init__(self, folder: Path, site: str, agent: str) -> None:
        self._file = folder / f"{quote(site, safe='')}.{quote(agent, safe='')}.db"
        self.name = str(self._file)
        self._db: sqlite3.Connection | None = None
        self._turn = threading.Lock()
        self._lock: int | None = None

    def read(
        self, table: str, start: str = "", end: str = LAST, last: int | None = None
    ) -> list[tuple[str, bytes]]:
        with self._errors():
            if not self._file.exists():
                return []
        with self._transaction() as db:
            return db.execute(
                "SELECT key, value FROM rows WHERE tab = ? AND key BETWEEN ? AND ?"
                " ORDER BY key DESC LIMIT ?",
                (table, start, end, -1 if last is None else last),
            ).fetchall()[::-1]

    def write(self, rows: Rows) -> None:
        with self._transaction() as db:
            for place, value in rows.items():
                if value is None:
                    db.execute("DELETE FROM rows WHERE tab = ? AND key = ?", place)
                else:
                    db.execute("REPLACE INTO rows VALUES (?, ?, ?)", (*place, value))

    def drop(self, table: str, before: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM rows WHERE tab = ? AND key < ?", (table, before))

    def establish(self, key: str, value: bytes) -> bytes:
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO rows VALUES (?, ?, ?)", (META, key, value))
        return self.get(META, key) or value

    def claim(self, owner: str, seconds: float) -> bool:
        """The lock lasts until it is released or the process ends."""
        if self._lock is None:
            with self._errors():
                lock = self._open_private(self._file.with_suffix(".lock"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                raise StateError(
                    f"another agent is running with the state in {self.name}. Stop it first;"
                    " a standby pair needs `state: redis://...`"
                ) from None
            self._lock = lock
        return True

    def rival(self, owner: str) -> bool:
        return False

    def release(self, owner: str) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def close(self) -> None:
        with self._turn:
            if self._db:
                self._db.close()
                self._db = None

    @staticmethod
    def _open_private(file: Path) -> int:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(file, os.O_RDWR | os.O_CREAT, 0o600)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"cannot use the state in {self.name}: {error}") from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._errors():
            if self._db is None:
                if not self._file.exists():
                    # It holds the token. SQLite gives its side files the same permissions.
                    os.close(self._open_private(self._file))
                self._db = sqlite3.connect(self._file, check_same_thread=False)
                self._db.executescript(SCHEMA)
            with self._db:
                yield self._db
