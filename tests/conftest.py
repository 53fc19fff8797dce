import os

import pytest
from hypothesis import HealthCheck, settings

from simulations.servers import MissingServer
from simulations.servers.activemq import ActiveMQ
from simulations.servers.rabbitmq import RabbitMQ

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def skip_without_a_server():
    """A missing server is a skip on a laptop and a failure in CI."""
    try:
        return (yield)
    except MissingServer as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"NOT TESTED: {error}")


pytest_runtest_setup = pytest_runtest_call = skip_without_a_server


@pytest.fixture(scope="session")
def rabbitmq_server():
    """Shared: work in a virtual host of your own, and never kill it or leave it in alarm."""
    with RabbitMQ() as server:
        yield server


@pytest.fixture(scope="session")
def activemq_server():
    """Shared: use queue names of your own, and never kill it."""
    with ActiveMQ() as server:
        yield server
