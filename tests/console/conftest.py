import pytest

from tests.console.fleet import acquainted, running
from tests.console.large import large_fleet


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


@pytest.fixture
def large(london, monkeypatch):
    """An agent that hears a large fleet."""
    fleet = large_fleet()
    monkeypatch.setattr(london.agent, "fleet", lambda: fleet)
    return london
