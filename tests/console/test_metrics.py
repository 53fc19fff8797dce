"""The metrics, and the Prometheus and Grafana files that use them."""

import asyncio
import json
import re
import subprocess
from pathlib import Path

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from simulations.servers.base import HOST, Server, program
from tests.console.demo import dashboard_of, demo
from tests.waiting import until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
VARIABLES = {"$site": ".*", "$service": ".*", "$__rate_interval": "1m"}


class Prometheus(Server):
    def __init__(self, target):
        self.program = program("prometheus")
        super().__init__()
        self.target = target

    def command(self):
        settings = yaml.safe_load((DEPLOY / "prometheus.yaml").read_text())
        settings["global"] = {"scrape_interval": "250ms"}
        settings["rule_files"] = [str(DEPLOY / name) for name in settings["rule_files"]]
        settings["scrape_configs"][0]["static_configs"] = [{"targets": [self.target]}]
        (self.folder / "settings.yaml").write_text(yaml.safe_dump(settings))
        return [
            self.program,
            "--config.file=settings.yaml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={HOST}:{self.port}",
        ]


def promtool(*arguments, **options):
    ran = subprocess.run(
        [program("promtool"), *arguments], capture_output=True, text=True, **options
    )
    return ran.returncode, ran.stdout + ran.stderr


async def value(site, name, **labels):
    families = text_string_to_metric_families((await site.http.get("/metrics")).text)
    samples = [each for family in families for each in family.samples if each.name == name]
    return [each.value for each in samples if labels.items() <= each.labels.items()]


async def test_counters_start_at_zero_and_follow_moves(london, paris):
    moved = "shedder_moved_requests_total"
    assert await value(london, moved, service="orders") == [0] * 5
    assert await value(london, "shedder_echo_latency_seconds") == []
    await paris.consume()
    await london.publish(9)
    assert (await london.cli("drain", "--yes", "--wait")).status == 0
    assert await value(london, moved, outcome="delivered") == [9]
    assert await value(london, "shedder_taken_requests_total", reason="drain") == [9]
    assert await value(paris, "shedder_peer_requests_total", direction="received") == [9]
    assert await value(london, "shedder_jobs", kind="drain", state="drained") == [1]


async def test_promtool_and_the_reference_agree_with_the_metrics(london):
    text = (await london.http.get("/metrics")).text
    assert await asyncio.to_thread(promtool, "check", "metrics", input=text) == (0, "")
    exported = set(re.findall(r"# TYPE (shedder_\w+)", text))
    assert set(re.findall(r"`(shedder_\w+)`", (ROOT / "docs/metrics.md").read_text())) == exported
    assert set(re.findall(r"shedder_\w+", (DEPLOY / "alerts.yaml").read_text())) <= exported


def test_promtool_accepts_the_scrape_job_and_the_alerts():
    status, output = promtool("check", "config", "--lint-fatal", DEPLOY / "prometheus.yaml")
    assert (status, "rules found" in output) == (0, True), output


async def test_every_grafana_query_returns_data_from_a_prometheus_that_scrapes_the_demo(tmp_path):
    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    empty = {target["expr"] for panel in panels for target in panel["targets"]}
    with (
        demo("--for", "1h", TMPDIR=str(tmp_path)) as process,
        Prometheus(httpx.URL(dashboard_of(process)).netloc.decode()) as prometheus,
    ):
        async with httpx.AsyncClient(base_url=f"http://{HOST}:{prometheus.port}") as client:

            async def all_answered():
                for expr in list(empty):
                    query = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], expr)
                    answer = await client.get("/api/v1/query", params={"query": query})
                    assert answer.status_code != 400, answer.text
                    if not (answer.is_success and answer.json()["data"]["result"]):
                        return False
                    empty.remove(expr)
                return True

            await until(all_answered, 60)
