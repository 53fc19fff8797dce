"""Series as a rule test writes them, played to an engine as the events an agent would see."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import promql_parser as promql

from cep_rules.engine import Engine
from cep_rules.language import Compiler
from cep_rules.series import LINK, RISES, SERIES, SERVICE, SILENCE
from model.alert import Pushed
from model.report import LinkQuality, Member, Report, ServiceReport
from model.sample import BrokerHealth

MAX_STEPS = 100_000
Value = float | Literal["silent"] | None

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_TERM = re.compile(rf"(?:(_|silent)|([-+]?{_NUMBER})(?:([-+]{_NUMBER})(?=x))?)(?:x(\d{{1,9}}))?")


def parse_values(text: str) -> list[Value]:
    """In promtool's notation: 5x2 is 5 5 5, 1+2x2 is 1 3 5, and _x2 is two unknowns."""
    values: list[Value] = []
    for term in text.split():
        found = _TERM.fullmatch(term)
        if not found:
            raise ValueError(f"'{term}' is not a value; write 3, 3x10, 0+2x10, _ or silent")
        word, first, step, times = found.groups()
        count = int(times or 1) if word else int(times or 0) + 1
        if len(values) + count > MAX_STEPS:
            raise ValueError(f"more than the limit of {MAX_STEPS:,} values")
        if word:
            gap: Value = None if word == "_" else "silent"
            values += [gap] * count
        else:
            values += [float(first) + float(step or 0) * i for i in range(count)]
    if not values:
        raise ValueError("needs a value")
    return values


@dataclass(frozen=True)
class Track:
    """One series. Its last value goes on for ever."""

    name: str
    labels: dict[str, str]
    values: list[Value]

    @classmethod
    def parse(cls, selector: str, values: str, site: str, events: Collection[str]) -> "Track":
        Compiler(events).build(selector)
        tree = promql.parse(selector)
        if not isinstance(tree, promql.VectorSelector) or any(
            m.op != promql.MatchOp.Equal for m in tree.matchers.matchers
        ):
            raise ValueError('expected one series, such as wait{site="paris", service="orders"}')
        name, labels = tree.name or "", {m.name: m.value for m in tree.matchers.matchers}
        labels.setdefault("site", site)
        family = SERIES.get(name)
        if family is SILENCE or name == "report_every":
            raise ValueError(
                f"{name} follows from the reports; use `interval`, or the value silent"
            )
        if family in (LINK, None) and labels["site"] != site:
            raise ValueError(f"{name} exists only at the site under test, {site}")
        if missing := [label for label in (family.labels if family else ()) if label not in labels]:
            raise ValueError(f"{name} needs the label {missing[0]}")
        return cls(name, labels, parse_values(values))

    def at(self, step: int) -> Value:
        return self.values[min(step, len(self.values) - 1)]


class Player:
    def __init__(self, engine: Engine, tracks: list[Track], sla: float, interval: float) -> None:
        self._engine, self._tracks, self._sla, self._interval = engine, tracks, sla, interval
        self._totals: dict[int, float] = defaultdict(float)
        # Totals in a site's first report are not news, so these send an empty one first.
        self._to_introduce = {track.labels["site"] for track in tracks if track.name in RISES}

    def play(self, step: int) -> float:
        """Deliver one step's events, and give its time."""
        now = step * self._interval
        silent = {track.labels["site"] for track in self._tracks if track.at(step) == "silent"}
        sites: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
        links: dict[str, dict[str, float | None]] = defaultdict(dict)
        for index, track in enumerate(self._tracks):
            name, labels, value = track.name, track.labels, track.at(step)
            if value == "silent":
                continue
            if name in RISES and value is not None:
                self._totals[index] += value
                value = self._totals[index]
            if name not in SERIES:
                if value is not None:
                    ttl = self._interval * 0.999  # gone by the next step, whatever the rounding
                    self._engine.push(Pushed(name, value, labels.get("service"), ttl), now)
            elif SERIES[name] is LINK:
                links[labels["peer"]][name.removeprefix("link_")] = value
            elif labels["site"] not in silent:
                service = labels["service"] if SERIES[name] is SERVICE else ""
                sites[labels["site"]][service][RISES.get(name, name)] = value
        for site, figures in sites.items():
            if site in self._to_introduce:
                self._to_introduce.remove(site)
                self._engine.observe(self._report(site, 0, {}), now)
            self._engine.observe(self._report(site, step + 1, figures), now)
        self._engine.observe_links({p: LinkQuality(**its) for p, its in links.items()}, now)
        return now

    def _report(self, site: str, seq: int, figures: dict[str, dict[str, Any]]) -> Report:
        host = figures.pop("", {})
        for its in figures.values():
            its.setdefault("sla", self._sla)
        return Report(
            member=Member(site, "main", "test"),
            seq=seq,
            clock=seq * self._interval,
            every=self._interval,
            services=tuple(ServiceReport(name=name, **its) for name, its in figures.items()),
            broker=BrokerHealth(
                memory=host.pop("broker_memory", None),
                disk=host.pop("broker_disk", None),
                alarm="test" if host.pop("broker_alarm", None) else None,
            ),
            **host,
        )
