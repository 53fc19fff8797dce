"""Reads the settings and rules again, and puts both in force or neither."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path

from reactivex import Subject

from cep_rules import Rules, load_rules
from config import ConfigError, Settings, load_settings
from dispatcher import IdentityError
from shedder.records.audit import Audit
from shedder.views import Reloaded

log = logging.getLogger(__name__)

NEEDS_RESTART = ("site", "agent", "broker", "state", "http", "log", "store", "history")
SETTLE_MS = 200  # editors save in several steps


class Reloader:
    def __init__(
        self,
        settings: Settings,
        path: Path | None,
        audit: Audit,
        apply: Callable[[Settings, Rules], None],
    ) -> None:
        """`apply` raises `IdentityError` before it changes anything, or not at all."""
        self.settings = settings
        self.rules = load_rules(settings.rules)
        self.results: Subject[Reloaded] = Subject()
        self.problem: str | None = None
        self._path = path
        self._audit = audit
        self._apply = apply
        self._turn = asyncio.Lock()
        self._closed = asyncio.Event()
        self._wanted = settings  # the last that could be read, though it may have been refused
        self._awaited: list[Path] = []  # files that the saved settings name, and that are missing
        self._contents = self._read_files()
        self._in_force = self._contents

    async def reload(self, reason: str) -> Reloaded:
        async with self._turn:
            try:
                result = self._adopt(*await asyncio.to_thread(self._load))
            except (ConfigError, IdentityError) as error:
                result = Reloaded(at=time.time(), error=str(error))
                self.problem = f"the last reload was refused, so nothing has changed: {error}"
                log.error("%s", self.problem)
                self._audit.note("reload refused", str(error), reason)
            else:
                waiting = ", ".join(result.needs_restart)
                self.problem = f"restart the agent to apply: {waiting}" if waiting else None
                done = f"changed: {', '.join(result.changed) or 'nothing'}"
                self._audit.note("reload", "; ".join(filter(None, (done, self.problem))), reason)
            self.results.on_next(result)
            return result

    async def watch(self) -> None:
        """Reload when a file's contents change.

        Its folder is watched, as editors and Kubernetes replace a file rather than write to it.
        """
        from watchfiles import awatch

        # It logs every change, and a log that is kept in a watched folder is such a change.
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        while (folders := self._folders()) and not self._closed.is_set():
            try:
                changes = awatch(
                    *folders,
                    watch_filter=None,
                    recursive=False,
                    stop_event=self._closed,
                    step=SETTLE_MS,
                    rust_timeout=2000,
                    yield_on_timeout=True,
                )
                async with aclosing(changes):
                    async for _ in changes:
                        if await self._saved():
                            await self.reload("a file was saved")
                        if self._folders() != folders:
                            break
            except OSError as error:
                log.warning("cannot watch for saved settings (%s); reload with SIGHUP", error)
                return

    def close(self) -> None:
        """End `watch`. Cancelling it would wait for its thread."""
        self._closed.set()

    async def _saved(self) -> bool:
        async with self._turn:  # a reload under way is changing what there is to compare
            return await asyncio.to_thread(self._read_files) != self._contents

    def _load(self) -> tuple[Settings, Rules]:
        self._awaited = []
        self._contents = self._read_files()
        if self._path:
            try:
                self._wanted = load_settings(self._path)
            except ConfigError as error:
                self._awaited = [each.unreadable for each in error.problems if each.unreadable]
                self._contents |= dict.fromkeys(self._awaited)
                raise
            # The rules file may be another one now.
            self._contents = self._read_files() | {self._path: self._contents[self._path]}
        return self._wanted, load_rules(self._wanted.rules)

    def _adopt(self, wanted: Settings, rules: Rules) -> Reloaded:
        old = self.settings
        differing = [key for key, value in wanted if value != getattr(old, key)]
        settings = wanted.model_copy(update={key: getattr(old, key) for key in NEEDS_RESTART})
        self._apply(settings, rules)
        if old.rules and self._contents.get(old.rules) != self._in_force.get(old.rules):
            differing.append("rules")
        self.settings, self.rules, self._in_force = settings, rules, self._contents
        return Reloaded(
            at=time.time(),
            changed=tuple(sorted(set(differing) - set(NEEDS_RESTART))),
            needs_restart=tuple(key for key in NEEDS_RESTART if key in differing),
        )

    def _files(self) -> list[Path]:
        return [file for file in (self._path, self._wanted.rules, *self._awaited) if file]

    def _folders(self) -> set[Path]:
        """One that is missing for now cannot be watched, so its nearest ancestor stands in."""
        # Not `Path.resolve`, which raises on a loop of links.
        paths = (Path(way(f)) for f in self._files() for way in (os.path.abspath, os.path.realpath))
        return {next(filter(os.path.isdir, path.parents)) for path in paths}

    def _read_files(self) -> dict[Path, bytes | None]:
        contents: dict[Path, bytes | None] = dict.fromkeys(self._files())
        for file in contents:
            with suppress(OSError), file.open("rb") as stream:
                contents[file] = hashlib.file_digest(stream, "sha256").digest()
        return contents
