"""Seeded reports for a fleet that reports once a second."""

import math
import random
import tempfile
from pathlib import Path

import yaml

from cep_rules import Rules, load_rules
from model.report import Member, Report, ServiceReport

SLA = 30.0
_CYCLE = 41


def only(expressions: dict[str, str]) -> Rules:
    """These rules, without the built-in ones."""
    file = {
        "disable": [rule.name for rule in load_rules().rules],
        "rules": [{"alert": name, "expr": text} for name, text in expressions.items()],
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rules.yaml")
        path.write_text(yaml.safe_dump(file))
        return load_rules(path)


class Load:
    """A share `hot` of the queues swing between empty and past the SLA, out of step."""

    def __init__(self, sites: int, services: int, hot: float) -> None:
        rng = random.Random(1)
        self._members = [Member(f"site{n}", "main", "run") for n in range(sites)]
        phases = [rng.uniform(0, math.tau) if rng.random() < hot else None for _ in range(services)]
        self._cycle = [
            tuple(_service(f"queue{n}", step, phase, rng) for n, phase in enumerate(phases))
            for step in range(_CYCLE)
        ]
        self.samples_a_second = sites * services

    def reports(self, second: int) -> list[Report]:
        return [
            Report(
                member=member,
                seq=second,
                clock=second,
                every=1.0,
                cpu=0.3,
                services=self._cycle[(second + n) % _CYCLE],
            )
            for n, member in enumerate(self._members)
        ]


def _service(name: str, step: int, phase: float | None, rng: random.Random) -> ServiceReport:
    swing = 0.0 if phase is None else 1 + math.sin(phase + math.tau * step / _CYCLE)
    wait = SLA * (0.7 * swing + rng.uniform(0, 0.02))
    return ServiceReport(
        name=name,
        sla=SLA,
        wait=wait,
        depth=round(wait * 100),
        bytes=round(wait * 100_000),
        in_flight=8,
        consumers=8,
        arrival_rate=rng.uniform(60, 90) + 40 * swing,
        service_rate=100.0 if swing else 75.0,
        capacity=100.0,
        expiry_rate=0.0,
        redelivery_rate=0.0,
        room=max(0, round((SLA / 2 - wait) * 100)),
        echo_latency=wait,
        echo_breaches=0,
    )
