"""The rest of a fleet, played cheaply: real sealed reports and stamps, with made-up figures."""

import asyncio
import random
import secrets
import time
from collections.abc import Sequence

from pydantic import SecretStr

from brokers.port import Broker
from dispatcher.packing import compress, decode, encode
from dispatcher.post import StampedReport
from dispatcher.seal import Recipient, Sealer, read_header
from model import Member, Report, ServiceReport, names
from monitor.links import LinkMeter
from shedder.deciding.station import period

HOME = "home"


def calm(service: str, sla: float, dice: random.Random) -> ServiceReport:
    """A working service. Its figures vary as real ones do, so they compress no better."""
    arrivals, capacity, depth = dice.uniform(20, 60), dice.uniform(90, 110), dice.randrange(9)
    return ServiceReport(
        name=service,
        sla=sla,
        depth=depth,
        bytes=depth * dice.randrange(900, 1100),
        in_flight=dice.randrange(10),
        consumers=10,
        arrival_rate=round(arrivals, 3),
        service_rate=round(arrivals + dice.uniform(0, 1), 3),
        capacity=round(capacity, 3),
        wait=round(depth / capacity, 3),
        redelivery_rate=0.0,
        room=round((capacity - arrivals) * sla),
        deferred=0,
        deferred_age=0.0,
        parked=0,
    )


class _Site:
    def __init__(self, name: str, key: str) -> None:
        self.me = Member(name, "main", secrets.token_hex(8))
        self.sealer = Sealer(self.me, [SecretStr(key)], None)
        self.meter = LinkMeter(self.me.run)


class Crowd:
    """Its sites share one broker, and report only to `HOME`."""

    def __init__(self, sites: Sequence[str], services: Sequence[str], sla: float, key: str) -> None:
        self._sites = {name: _Site(name, key) for name in sites}
        self._every = period(sla)
        dice = random.Random(1)
        self._figures = [tuple(calm(name, sla, dice) for name in services) for _ in range(7)]

    async def play(self, own: Broker, home: Broker) -> None:
        await own.listen(names.HEALTH, self._hear)
        seq, due = 0, time.monotonic()
        while self._sites:
            seq += 1
            for number, site in enumerate(self._sites.values()):
                due += self._every / len(self._sites)
                await asyncio.sleep(due - time.monotonic())
                report = Report(
                    member=site.me,
                    seq=seq,
                    clock=time.monotonic(),
                    every=self._every,
                    services=self._figures[(seq + number) % len(self._figures)],
                    wire=home.wire,
                )
                packed = compress(encode(report))
                stamps = tuple(site.meter.stamps(HOME, time.monotonic(), time.time()))
                body = encode(StampedReport(stamps, packed))
                await home.broadcast(
                    names.HEALTH, site.sealer.seal("report", Recipient(HOME), body)
                )

    def _hear(self, frame: bytes) -> None:
        header, _ = read_header(frame)
        if header.kind == "report":
            site = self._sites[header.recipient.site]
            stamps = decode(site.sealer.open(frame)[1], StampedReport).stamps
            site.meter.judge(header.sender, stamps, time.monotonic(), time.time())
