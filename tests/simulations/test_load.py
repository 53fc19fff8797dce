import asyncio

from simulations.load import Load
from simulations.scenario import Scenario
from simulations.servers import brokers_for
from simulations.workload import requests


async def play(consumers, sla, most=60):
    scenario = Scenario.model_validate(
        {
            "duration": "0.6s",
            "services": {"orders": {"sla": sla, "work": "10ms"}},
            "sites": {"london": {"orders": {"consumers": consumers, "load": 100, "prefetch": 3}}},
        }
    )
    with brokers_for("memory", ["london"]) as brokers:
        load = Load(scenario, brokers)
        await load.play(asyncio.get_running_loop().time(), most=most)
    return load.tally.score(), len(list(requests(scenario)))


async def test_consumers_who_leave_and_return_serve_every_request_once():
    score, planned = await play({"0s": 1, "0.2s": 0, "0.4s": 4}, sla="1m")
    assert score.requests == planned > 0
    assert (score.missed, score.moved, score.lost, score.duplicated, score.altered) == (0,) * 5


async def test_what_nobody_serves_is_missed():
    score, planned = await play(0, sla="50ms", most=0.1)
    assert score.missed == score.lost == planned
