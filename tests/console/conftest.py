import pytest

from tests.console.fleet import acquainted, running


@pytest.fixture(autouse=True)
def no_agent_of_the_developer(monkeypatch, tmp_path):
    for name in ("SHEDDER_CONFIG", "SHEDDER_URL", "SHEDDER_TOKEN", "FLEET_KEY", "BROKER_PASSWORD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def pair(tmp_path):
    async with running(tmp_path) as sites:
        await acquainted(*sites)
        yield sites


@pytest.fixture
def london(pair):
    return pair[0]


@pytest.fixture
def paris(pair):
    return pair[1]
