import msgspec
import pytest

from config import Settings
from model import Member
from shedder.fleet.discovery import Announcement, Announcements, Discovery
from shedder.fleet.notes import Notes
from tests.shedder.fleet import KEY

pytestmark = pytest.mark.fleet


class Site:
    def __init__(self, records, **keys):
        settings = {
            "site": "a",
            "broker": "memory://a",
            "peers": {"b": "memory://b", "c": "memory://c"},
            "fleet_key": KEY,
            "services": {"orders": {"sla": "1s"}},
            "advertise": "memory://a",
        }
        self.sent = []
        self.notes = Notes(lambda to, *_: self.sent.append(to))
        self.discovery = Discovery(
            Settings.model_validate(settings | keys), records, self.notes, lambda: None
        )

    def hear(self, sender, site, url, at=1.0):
        note = msgspec.msgpack.encode(Announcements((Announcement(site, (url,), at),)))
        self.notes.deliver(Member(sender, "main", "run"), "Announcements", note)
        return {name: peer.url[0].host for name, peer in self.discovery.peers.items()}.get(site)


async def test_an_announcement_is_passed_on_once(records):
    site = Site(records)
    for sender in "bce":
        assert site.hear(sender, "e", "memory://e") == "e"
    assert site.sent == ["c"]


async def test_only_a_site_itself_changes_its_address_and_never_back(records):
    site = Site(records)
    site.hear("b", "e", "memory://first", at=9e9)
    assert site.hear("e", "e", "memory://old", at=1.0) == "old"
    assert site.hear("b", "e", "memory://other", at=2.0) == "old"
    assert site.hear("e", "e", "memory://new", at=3.0) == "new"
    assert site.hear("e", "e", "memory://old", at=1.0) == "new"
    assert site.hear("b", "b", "memory://elsewhere") == "b"  # the settings win


async def test_bad_or_unwanted_announcements_add_nothing(records):
    assert Site(records).hear("b", "e", "not a url") is None
    assert Site(records).hear("b", "two\nlines", "memory://e") is None
    assert Site(records, advertise=None).hear("b", "e", "memory://e") is None


async def test_discovered_sites_are_remembered(records):
    Site(records).hear("b", "e", "memory://e")
    restarted = Site(records).discovery
    await restarted.load()
    assert "e" in restarted.peers
