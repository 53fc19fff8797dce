"""Finds the sites that `peers` does not list, by announcements that each member passes on once.

An announcement holds an address and no login. Which login a discovered site gets, if any, is for
this site's own settings to say.
"""

import logging
import time
from collections.abc import Callable, Collection

from msgspec import Struct
from pydantic import TypeAdapter

from config import Name
from config.settings import Peer, Settings
from model import Member
from shedder.fleet.notes import Notes
from shedder.records.writer import Records

log = logging.getLogger(__name__)

DISCOVERED = "discovered"
DEPART_AFTER = 600.0
MAX_SITES = 1000
_NAME: TypeAdapter[str] = TypeAdapter(Name)


class Announcement(Struct, frozen=True):
    site: str
    urls: tuple[str, ...]
    at: float  # on the announcer's clock: only a later announcement replaces this one


class Announcements(Struct, frozen=True):
    sites: tuple[Announcement, ...]
    introduce_me: bool = False  # asks for every site that the recipient knows of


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
        self._renewed_at = time.monotonic()
        self._latest: dict[str, Announcement] = {}  # outlives `found`, so that replays add nothing
        self._seen_at: dict[str, float] = {}
        self._newcomers: set[str] = set()  # asked to be introduced, and may not have heard us yet
        self._own_word_at: dict[str, float] = {}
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
        own = Announcement(self._settings.site, urls, self._since)
        others = self._roster(site) if site in self._newcomers else ()
        self._notes.send(site, Announcements((own, *others), site in self._settings.peers))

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
        # Hearsay must be later than what was forgotten. Without renewals, two sites that aged
        # each other out in an outage could never be introduced again.
        renew = now - self._renewed_at >= DEPART_AFTER
        if renew:
            self._renewed_at, self._since = now, max(time.time(), self._since)
        for site in self.peers:
            if renew or site not in heard:
                self.greet(site)

    def _received(self, sender: Member, note: Announcements) -> None:
        news = [each for each in note.sites if self._is_news(each, sender) and self._learn(each)]
        for each in news:
            self._records.put(DISCOVERED, each.site, each)
        if news:
            self._changed()
            for site in self.peers.keys() - {sender.site}:
                if others := tuple(each for each in news if each.site != site):
                    self._notes.send(site, Announcements(others))
        if note.introduce_me and sender.site in self.peers:
            self._newcomers.add(sender.site)
            self._notes.send(sender.site, Announcements(self._roster(sender.site)))

    def _is_news(self, each: Announcement, sender: Member) -> bool:
        known, present = self._latest.get(each.site), each.site in self._seen_at
        if each.site != sender.site:
            # Hearsay can add a site, but one member must not redirect another's traffic.
            return not present and (known is None or each.at > known.at)
        if each.at < self._own_word_at.get(each.site, 0.0):
            return False
        self._own_word_at[each.site] = each.at
        if present and known and known.urls == each.urls:
            self._latest[each.site] = each
            return False
        return True

    def _roster(self, site: str) -> tuple[Announcement, ...]:
        return tuple(self._latest[other] for other in self._seen_at if other != site)

    def _learn(self, announcement: Announcement) -> bool:
        settings, site = self._settings, announcement.site
        wanted = settings.advertise or settings.discovered
        if not wanted or site == settings.site or len(self._seen_at.keys() - {site}) >= MAX_SITES:
            return False
        try:
            _NAME.validate_python(site)
            peer = settings.peer_for(site, Peer.model_validate(list(announcement.urls)).url)
        except ValueError:
            log.warning("ignored an announcement of %r, whose name or address is not valid", site)
            return False
        if site not in self._seen_at and site not in settings.peers:
            log.info("discovered site %s at %s", site, peer.url[0])
        self.found[site] = peer
        self._latest[site] = announcement
        self._seen_at.setdefault(site, time.monotonic())
        return True
