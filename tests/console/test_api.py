import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from config import Settings
from console.api.app import describe
from console.server import serving
from shedder.agent import Agent
from tests.waiting import until


async def test_an_empty_object_drains_everything(london, paris):
    served = await paris.consume()
    await london.http.post("/v1/pause")
    await london.publish(20)
    started = await london.http.post("/v1/drains", content="{}")
    assert started.status_code == 201
    assert started.json().keys() >= {"id", "state", "moved", "remaining"}
    path = f"/v1/drains/{started.json()['id']}"
    assert (await london.http.post("/v1/drains", json={})).json()["id"] == started.json()["id"]
    await london.http.post("/v1/resume")

    async def drained():
        return (await london.get(path))["state"] == "drained"

    await until(drained)
    assert sorted(int(request.body) for request in served) == list(range(20))
    assert (await london.http.delete(path)).json()["state"] == "cancelled"


async def test_a_dry_run_starts_nothing(london):
    answer = await london.http.post("/v1/drains", json={"dry_run": True})
    assert (answer.status_code, answer.json()["fits"]) == (200, False)
    assert await london.get("/v1/drains") == []


async def test_wrong_drains_are_refused_with_the_cause(london):
    for body, status, cause in [
        ("", 422, "send a JSON object"),
        ("{", 400, "not JSON"),
        ('{"service": "orders"}', 422, "service: unknown key"),
        ('{"services": []}', 422, "at least 1"),
        ('{"services": ["order"]}', 422, "did you mean 'orders'"),
        ('{"to": ["rome"]}', 422, "no peer"),
        ('{"start_at": "2100-01-01T02:00:00"}', 422, "UTC offset"),
        ('{"rate": NaN}', 422, "finite"),
        ('{"for": "0s"}', 422, "above 0"),
        ('{"reason": "\\ud800"}', 422, "reason"),
        ("[" * 60_000, 400, "parsing"),
    ]:
        answer = await london.http.post("/v1/drains", content=body)
        assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text
    assert await london.get("/v1/drains") == []


async def test_a_scheduled_drain_is_recorded_and_blocks_an_overlapping_one(london):
    start = datetime.now(UTC) + timedelta(hours=1)
    plan = {"start_at": start.isoformat(), "for": "2h", "reason": "new disks"}
    drain = (await london.http.post("/v1/drains", json=plan)).json()
    assert (drain["state"], drain["plan"]["duration"]) == ("scheduled", 7200)
    assert drain["plan"]["start_at"] == pytest.approx(start.timestamp(), abs=0.001)
    assert (await london.http.post("/v1/drains", json={})).status_code == 409
    assert (await london.http.delete(f"/v1/replays/{drain['id']}")).status_code == 404
    assert [each["reason"] for each in await london.get("/v1/changes")] == ["new disks"]


async def test_an_agent_that_is_not_active_answers_or_says_why_not(tmp_path):
    site = {"site": "a", "broker": "memory://a", "fleet_key": "k" * 32, "state": tmp_path}
    site |= {"http": {"listen": 0}, "services": {"orders": {"sla": 3}}}
    async with (
        serving(Agent(Settings.model_validate(site))) as url,
        httpx.AsyncClient(base_url=url, params={"service": "orders"}) as client,
    ):
        paths = [path for path, methods in describe()["paths"].items() if "get" in methods]
        statuses = {p: (await client.get(p)).status_code for p in [*paths, "/metrics"]}
    assert (statuses["/metrics"], statuses["/v1/fleet"], statuses["/v1/drains"]) == (200, 200, 503)
    assert 500 not in statuses.values(), statuses


async def test_schemathesis_finds_no_server_error(london, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{london.url}/openapi.json"]
    command += [
        "--checks",
        "status_code_conformance,response_schema_conformance,not_a_server_error",
    ]
    command += ["--seed=1", "--max-examples=15", "--phases=coverage,fuzzing"]
    command += ["--generation-database=none", "-H", f"Authorization: Bearer {london.agent.token}"]
    ran = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert await london.get("/v1/changes"), "no generated change got past the guard"
