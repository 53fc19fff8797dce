"""Finds the sites that `peers` does not list, by announcements that each member passes on once.

An announcement holds an address and no login. Which login a discovered site gets, if any, is for
this site's own settings to say.
"""

import logging
import time
from collections.abc import Callable, Collection

from msgspec import Struct

from config.settings import Peer, Settings
from model import Member
from shedder.notes import Notes
from shedder.records import Records

log = logging.getLogger(__name__)

DISCOVERED = "discovered"
DEPART_AFTER = 600.0
MAX_SITES = 1000


class Announcement(Struct, frozen=True):
    site: str
    urls: tuple[str, ...]
    at: float  # on the announcer's clock: only a later announcement replaces this one


class Announcements(Struct, frozen=True):
    sites: tuple[Announcement, ...]


class Discovery:
    def __init__(
        self, settings: Settings, records: Records, notes: Notes, changed: Callable[[], None]
    ) -> None:
        self.found: dict[str, Peer] = {}
        self._settings = settings
        self._records = records
        self._notes = notes
        self._changed = changed
        self._since = time.time()
        self._latest: dict[str, Announcement] = {}  # outlives `found`, so that replays add nothing
        self._seen_at: dict[str, float] = {}
        self._newcomers: set[str] = set()  # came to us first, so we introduce the others
        notes.on(Announcements, self._received)

    @property
    def peers(self) -> dict[str, Peer]:
        return self.found | self._settings.peers

    async def load(self) -> None:
        for announcement in await self._records.read(DISCOVERED, Announcement):
            self._learn(announcement)

    def configure(self, settings: Settings) -> None:
        if settings.advertise != self._settings.advertise:
            self._since = time.time()
        self._settings = settings
        known, self.found = [self._latest[site] for site in self._seen_at], {}
        for announcement in known:
            self._learn(announcement)

    def greet(self, site: str) -> None:
        """Announce this site to one that may not know of it."""
        if not self._settings.advertise:
            return
        urls = tuple(map(str, self._settings.advertise))
        sites = [Announcement(self._settings.site, urls, self._since)]
        if site in self._newcomers:
            sites += [self._latest[other] for other in self._seen_at if other != site]
        self._notes.send(site, Announcements(tuple(sites)))

    def tend(self, heard: Collection[str], now: float) -> None:
        """Let departed sites age out, and keep announcing to those that do not report here."""
        self._newcomers.difference_update(heard)
        for site in list(self._seen_at):
            if site in heard:
                self._seen_at[site] = now
            elif now - self._seen_at[site] > DEPART_AFTER:
                del self._seen_at[site]
                self._records.put(DISCOVERED, site, None)
                if self.found.pop(site, None):
                    log.info("forgot site %s, which has stopped reporting", site)
                    self._changed()
        for site in self.peers.keys() - set(heard):
            self.greet(site)

    def _received(self, sender: Member, note: Announcements) -> None:
        news = []
        for each in note.sites:
            known, own_word = self._latest.get(each.site), each.site == sender.site
            present = each.site in self._seen_at
            if known and each.at <= known.at and (present or not own_word or each != known):
                continue
            if known and present and each.urls != known.urls and not own_word:
                continue  # one member must not redirect another's traffic
            if self._learn(each):
                news.append(each)
                self._records.put(DISCOVERED, each.site, each)
                if own_word:
                    self._newcomers.add(each.site)
        if news:
            self._changed()
            for site in self.peers.keys() - {sender.site}:
                if others := tuple(each for each in news if each.site != site):
                    self._notes.send(site, Announcements(others))
            if sender.site in self._newcomers:
                self.greet(sender.site)

    def _learn(self, announcement: Announcement) -> bool:
        settings, site = self._settings, announcement.site
        wanted = settings.advertise or settings.discovered
        if not wanted or site == settings.site or len(self._seen_at.keys() - {site}) >= MAX_SITES:
            return False
        try:
            peer = settings.peer_for(site, Peer.model_validate(list(announcement.urls)).url)
        except ValueError:
            log.warning("ignored an announcement of %r, whose address is not valid", site)
            return False
        if site not in self.peers:
            log.info("discovered site %s at %s", site, peer.url[0])
        self.found[site] = peer
        self._latest[site] = announcement
        self._seen_at.setdefault(site, time.monotonic())
        return True
