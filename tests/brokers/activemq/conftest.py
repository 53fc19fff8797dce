from contextlib import AsyncExitStack
from uuid import uuid4

import pytest

from brokers.connect import connect
from simulations.servers.activemq import POLICY, ActiveMQ
from tests.brokers.activemq.jms import jms_client

POLICIES = f"""{POLICY}
<policyEntry queue="small.>" memoryLimit="1 mb"/>
<policyEntry queue="unspooled.>" memoryLimit="1 mb">
  <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
</policyEntry>
<policyEntry queue="shared.>" expireMessagesPeriod="100"/>
<policyEntry queue="watched.>" expireMessagesPeriod="100" advisoryForConsumed="true"/>"""


@pytest.fixture(scope="session")
def home(activemq_server):
    return activemq_server


@pytest.fixture(scope="package")
def away():
    with ActiveMQ(policies=POLICIES) as server:
        yield server


@pytest.fixture(scope="package")
def java():
    with jms_client() as client:
        yield client


@pytest.fixture
def jms(java):
    yield java
    java.disconnect()


@pytest.fixture(params=["stomp", "openwire"])
def wire(request):
    return request.param


@pytest.fixture
def queue():
    return f"orders-{uuid4().hex[:8]}"


@pytest.fixture
async def join():
    """Connect to a server over a wire, and make sure of some queues."""
    async with AsyncExitStack() as stack:

        async def join(server, wire, *queues):
            broker = await connect(getattr(server, wire).settings())
            stack.push_async_callback(broker.close)
            for queue in queues:
                await broker.declare(queue)
            return broker

        yield join
