import asyncio
import sys
import warnings
from contextlib import AsyncExitStack, closing
from subprocess import PIPE, STDOUT

import pytest

from shedder.jobs import DrainPlan
from simulations.servers.activemq import ActiveMQ
from tests.brokers.activemq.conftest import java, jms  # noqa: F401
from tests.promises.clients import Rabbit, Stomp
from tests.shedder.fleet import Fleet


class Sites(Fleet):
    """A fleet whose queues, producers and consumers are the applications' own."""

    def __init__(self, folder, stack):
        super().__init__({}, folder)
        self.stack = stack

    def rabbit(self, site, server, kind="classic", **arguments):
        app = Rabbit(server)
        self.stack.push_async_exit(app)
        app.queue(kind, self.queue, **arguments)
        self.access[site] = app.access
        return app

    async def activemq(self, site, access):
        self.access[site] = access
        await self.client(site)
        return access.server

    async def idle_consumers(self, client, server, count):
        """They never ask for a message, so the site has room and keeps what it is sent."""
        for _ in range(count):
            await client.subscribe(server, f"{self.queue}?consumer.prefetchSize=0")

    def stomp(self, server):
        return self.stack.enter_context(closing(Stomp(server)))

    async def run(self, **service):
        for site in self.access:
            self.write(site, service)
            self.launch(site)
        await self.meeting(*self.access)

    async def drain(self, site, **plan):
        return await self[site].jobs.start(DrainPlan(**plan))

    async def drained(self, site, job):
        await self.until(lambda: self[site].jobs.get(job.id).state == "drained", 90)
        await self[site].jobs.cancel(job.id, "done")

    def status(self, site):
        """Every sentence that `shedder status` has about the service there."""
        figures = self.figures(site)
        said = [figures.problem, figures.refusal] if figures else []
        return " | ".join(filter(None, said + [d.why for d in self[site].current_decisions()]))

    async def says(self, site, words):
        try:
            await self.until(lambda: words in self.status(site))
        except AssertionError:
            pytest.fail(f"{words!r} is not in the status of {site}: {self.status(site)}")


@pytest.fixture
async def sites(tmp_path):
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
    async with AsyncExitStack() as stack:
        fleet = Sites(tmp_path, stack)
        try:
            yield fleet
        finally:
            await fleet.close()


@pytest.fixture(params=["classic", "quorum"])
def kind(request):
    return request.param


@pytest.fixture(scope="package")
def activemqs(activemq_server):
    with ActiveMQ() as second:
        yield activemq_server, second


@pytest.fixture
def command():
    """Runs `shedder` with these arguments, and gives all that it printed."""

    async def run(*arguments):
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "console", *arguments, stdout=PIPE, stderr=STDOUT
        )
        return (await process.communicate())[0].decode()

    return run
