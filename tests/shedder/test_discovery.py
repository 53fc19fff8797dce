from functools import partial
from types import SimpleNamespace

import msgspec
import pytest

from config import Settings
from model import Member
from shedder.fleet.discovery import DEPART_AFTER, Announcement, Announcements, Discovery
from shedder.fleet.notes import Notes
from tests.shedder.fleet import KEY

pytestmark = pytest.mark.fleet


def settings_of(site, listed, **keys):
    settings = {
        "site": site,
        "broker": f"memory://{site}",
        "peers": {peer: f"memory://{peer}" for peer in listed},
        "fleet_key": KEY,
        "services": {"orders": {"sla": "1s"}},
        "advertise": f"memory://{site}",
    }
    return Settings.model_validate(settings | keys)


class Site:
    def __init__(self, records, **keys):
        self.sent = []
        self.notes = Notes(lambda to, *_: self.sent.append(to))
        settings = settings_of("a", "bc", **keys)
        self.discovery = Discovery(settings, records, self.notes, lambda: None)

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


class Network:
    """Sites `a` and `c` list only `b`, and find each other through it."""

    def __init__(self, records, monkeypatch):
        self.now, self.cut = 0.0, set()
        self.notes, self.sites, self.met = {}, {}, {}
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now)
        monkeypatch.setattr("shedder.fleet.discovery.time", clock)
        for site, listed in ("a", "b"), ("b", ""), ("c", "b"):
            settings = settings_of(site, listed)
            self.notes[site] = Notes(partial(self.deliver, site))
            self.sites[site] = Discovery(settings, records, self.notes[site], lambda: None)

    def linked(self, one, other):
        return not self.cut & {one + other, other + one}

    def deliver(self, sender, to, _, topic, body):
        if self.linked(sender, to):
            self.notes[to].deliver(Member(sender, "main", "run"), topic, body)

    def after(self, seconds, cut=()):
        """Which sites each one knows by then."""
        self.cut = set(cut)
        for _ in range(int(seconds / 10)):
            self.now += 10
            for site, discovery in self.sites.items():
                mutual = [other for other in discovery.peers if site in self.sites[other].peers]
                discovery.tend([other for other in mutual if self.linked(site, other)], self.now)
                # An agent also greets each run that it meets.
                for other in set(mutual) - self.met.get(site, set()):
                    discovery.greet(other)
                self.met[site] = {other for other in mutual if self.linked(site, other)}
        return ["".join(sorted(discovery.peers)) for discovery in self.sites.values()]


@pytest.mark.parametrize(
    ("cut", "healing"), [(["ab", "ac"], 30), (["ac"], 2 * DEPART_AFTER)], ids=["site", "link"]
)
async def test_sites_that_forgot_each_other_in_a_long_outage_meet_again(
    records, monkeypatch, cut, healing
):
    network = Network(records, monkeypatch)
    assert network.after(30) == ["bc", "ac", "ab"]
    network.after(DEPART_AFTER + 30, cut)
    assert network.after(healing) == ["bc", "ac", "ab"]


async def test_hearsay_does_not_keep_a_departed_site_alive(records, monkeypatch):
    network = Network(records, monkeypatch)
    network.after(30)
    assert network.after(DEPART_AFTER + 30, ["ac", "bc"])[:2] == ["b", "a"]
    for _ in range(10):
        assert network.after(DEPART_AFTER / 3, ["ac", "bc"])[:2] == ["b", "a"]
