import pytest

from brokers import memory
from simulations.servers import brokers_for
from tests.dispatcher.fleet import running


@pytest.fixture
def in_memory():
    with brokers_for("memory", ["a", "b", "c"]) as accesses:
        yield accesses


@pytest.fixture
async def sites(in_memory):
    """Three sites on memory brokers, each with its `server` for the test to meddle with."""
    async with running(in_memory) as nodes:
        for node in nodes:
            node.server = memory.SERVERS[node.access.host]
        yield nodes
