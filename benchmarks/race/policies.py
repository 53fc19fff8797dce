"""The runners in the race."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks import rivals
from benchmarks.estate import Lane
from simulations.scenario import Scenario

WITH_AGENTS = ("shedder", "shedder-defer")

FEDERATION: dict[str, dict[str, object]] = {
    "federation": {},
    "federation-tuned": {"prefetch-count": 10},
}
# The share of the SLA after which a request is sent on, and the shovels' settings.
TTL: dict[str, tuple[float, dict[str, object]]] = {
    "ttl": (0.5, {}),
    "ttl-tuned": (0.8, {}),
}
NETWORK: dict[str, dict[str, Any]] = {
    "network": {},
    "network-tuned": {
        "prefetchSize": "10",
        "decreaseNetworkConsumerPriority": "true",
        "replay": True,
    },
}


def usual_heats(kind: str) -> list[list[str]]:
    """Movers that pass requests round without end would take two cores from the others."""
    if kind == "rabbitmq":
        return [[*WITH_AGENTS, "federation-tuned", *TTL], ["federation", "none"]]
    return [[*WITH_AGENTS], [*NETWORK], ["none"]]


def as_played(scenario: Scenario, policy: str) -> Scenario:
    return scenario.varied("when_late", "defer") if policy == "shedder-defer" else scenario


def set_up_rival(lane: Lane, scenario: Scenario) -> None:
    """Like the agents, a rival joins only sites that have the service."""
    if lane.name in NETWORK:
        for site in scenario.sites:
            rivals.network(lane, site, **NETWORK[lane.name])
    elif lane.name in FEDERATION or lane.name in TTL:
        lane.declare(scenario.places())
        for site, service, peers in _neighbours(scenario):
            if lane.name in FEDERATION:
                rivals.federate(lane, site, service, peers, **FEDERATION[lane.name])
            else:
                share, tuning = TTL[lane.name]
                ttl = share * scenario.services[service].sla
                rivals.expire_and_shovel(lane, site, service, peers, ttl, **tuning)


def _neighbours(scenario: Scenario) -> Iterator[tuple[str, str, list[str]]]:
    for site, service in scenario.places():
        peers = [p for p, there in scenario.sites.items() if p != site and service in there]
        if peers:
            yield site, service, peers


def agent_settings(lane: Lane, scenario: Scenario, folder: Path) -> dict[str, dict[str, Any]]:
    """Each site's site.yaml. A rules file, if the scenario needs one, is written in `folder`."""
    services = {
        name: service.model_dump(mode="json", exclude={"work", "size"}, exclude_unset=True)
        for name, service in as_played(scenario, lane.name).services.items()
    }
    rules = _rules(scenario, folder)
    settings = {}
    for site, here in scenario.sites.items():
        own = lane.site_yaml(site, {name: services[name] for name in here})
        for peer in scenario.costs.keys() - {site}:
            own["peers"][peer] = {"url": own["peers"][peer], "cost": scenario.costs[peer]}
        settings[site] = own | ({"rules": str(rules.absolute())} if rules else {})
    return settings


def _rules(scenario: Scenario, folder: Path) -> Path | None:
    if not scenario.vars:
        return scenario.rules
    rules = yaml.load(scenario.rules.read_bytes(), yaml.BaseLoader) if scenario.rules else {}
    rules["vars"] = rules.get("vars", {}) | scenario.vars
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    return folder / "rules.yaml"
