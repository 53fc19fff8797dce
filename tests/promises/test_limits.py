"""Input past a stated limit, given to processes that have little memory and processor time."""

import asyncio
import json
import sys
from contextlib import suppress
from subprocess import PIPE, STDOUT

import httpx
import pytest
import zstandard
from pydantic import SecretStr

from dispatcher.packing import MIB, decode, encode
from dispatcher.parcel import MAX_UNPACKED, Label, Parcel, Place, Receipt, Shipment
from dispatcher.post import Note, StampedReport
from dispatcher.seal import Recipient, Sealer, read_header
from model import Member, names
from simulations.servers.base import free_port
from tests.shedder.fleet import KEY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

CAPPED = """
import resource, runpy, sys
megabytes, seconds = int(sys.argv.pop(1)), int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)
runpy.run_module("console", run_name="__main__")
"""


def capped(megabytes, seconds, *arguments, **pipes):
    command = (sys.executable, "-c", CAPPED, str(megabytes), str(seconds), *arguments)
    return asyncio.create_subprocess_exec(*command, **pipes)


LAUGHS = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
FILES = {
    "size": (None, "larger than the limit"),
    "nesting": ("a: " + "[" * 2_000_000, "nest"),
    "aliases": ("a0: &a0 [x]\n" + LAUGHS, "limit of 200,000 values"),
    "values": ("a: [" + "1," * 2_000_000 + "]", "limit of 200,000 values"),
}


@pytest.mark.parametrize("past", FILES)
async def test_a_settings_file_past_a_limit_is_refused(tmp_path, past):
    text, cause = FILES[past]
    with (path := tmp_path / "site.yaml").open("w") as file:
        file.write(text) if text else file.truncate(2**31)
    process = await capped(256, 15, "check", path, stdout=PIPE, stderr=STDOUT)
    said = " ".join((await process.communicate())[0].decode().split())
    assert (process.returncode, cause in said) == (2, True), said


def zeros(size):
    packer = zstandard.ZstdCompressor().compressobj(size)
    return b"".join([*(packer.compress(bytes(MIB)) for _ in range(size // MIB)), packer.flush()])


async def test_an_agent_refuses_what_is_too_large_and_goes_on_helping(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    port, helper = free_port(), b.serve(sites.queue)
    sites.write("a")
    agent = sites.launch("a")
    path = sites.write("b", http={"listen": port, "token": "t" * 32})
    # Less memory than any one of these would unpack to.
    process = await capped(300, 60, "run", path)
    http = await sites.stack.enter_async_context(
        httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {'t' * 32}", "Content-Type": "application/json"},
            trust_env=False,
            timeout=60,
        )
    )
    try:
        await sites.until(lambda: sites.figures("a", about="b"), 90)
        [report] = [v.report for v in agent.fleet().agents if v.report.member.site == "b"]
        sender, bomb = Member("a", sites.name, "faulty"), zeros(MAX_UNPACKED + MIB)
        label = Label(
            id="p",
            sender=sender,
            helper=report.member,
            service="orders",
            count=1,
            fate="move",
            queue=sites.queue,
            taken_at=0.0,
        )
        place = Place("p", "orders", 0, 0, 0)
        sealer, link = Sealer(sender, [SecretStr(KEY)], None), await sites.client("b")
        receipts = []

        def overhear(frame):
            if read_header(frame)[0].recipient.run == sender.run:
                receipts.append(decode(sealer.open(frame)[1], Receipt))

        await (await sites.client("a")).listen(names.inbox(sites.name), overhear)
        for kind, message in {
            "parcel": Shipment(Parcel(label, bomb), place, report.clock, report.clock + 120),
            "report": StampedReport((), bomb),
            "note": Note("pause", bomb),
        }.items():
            frame = sealer.seal(kind, Recipient("b"), encode(message))
            await link.broadcast(names.inbox(sites.name), frame)

        async def refused():
            lines = (await http.get("/metrics")).text.splitlines()
            return sum(float(line.split()[-1]) for line in lines if '"too_big"' in line) >= 2

        await sites.until(refused)
        [receipt] = await sites.until(lambda: receipts)
        assert (receipt.answer, "more than 320 MiB" in receipt.why) == ("refused", True)

        async def endless():
            for _ in range(1024):
                yield json.dumps("x" * MIB).encode()

        # The agent may hang up before we have finished talking.
        with suppress(httpx.WriteError, httpx.ReadError):
            assert (await http.post("/v1/drains", content=endless())).status_code == 413
        assert (await http.post("/v1/drains", content=b" " * (2**16 + 1))).status_code == 413

        sent = a.fill(sites.queue, range(10))
        await sites.until(lambda: helper.bodies == sent)
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        assert await process.wait() == 0
