import asyncio

from brokers import link
from config.settings import Peer
from dispatcher import route
from dispatcher.route import SHARED_BYTES, PeerRoute
from tests.waiting import until


async def test_only_the_first_parcels_share_the_reports_connection(sites, monkeypatch):
    monkeypatch.setattr(route, "BULK_OPENS_WITHIN", 60)
    way = PeerRoute(Peer.model_validate(sites[1].access.section()), lambda: None)
    running = asyncio.create_task(way.run())
    await until(lambda: way.connected)
    opened, connect = asyncio.Event(), link.connect

    async def slowly(*where):
        await opened.wait()
        return await connect(*where)

    monkeypatch.setattr(link, "connect", slowly)
    parcel = bytes(SHARED_BYTES // 2 + 1)
    first, second, light = (
        asyncio.create_task(way.carry("shedder.inbox.nobody", each))
        for each in (parcel, parcel, b"light")
    )
    await until(lambda: first.done() and light.done())
    assert not second.done()
    opened.set()
    await asyncio.gather(first, second, light)
    running.cancel()
    await asyncio.wait([running])
