import pytest

from tests.brokers.rabbitmq.application import Application


@pytest.fixture
async def app(rabbitmq_server):
    async with Application(rabbitmq_server) as app:
        yield app
    rabbitmq_server.api("DELETE", f"vhosts/{app.vhost}")


@pytest.fixture
async def broker(app):
    return await app.agent()


@pytest.fixture(params=["classic", "quorum"])
def kind(request):
    return request.param
