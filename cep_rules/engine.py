"""Events and a time go in; alerts come out."""

from collections.abc import Mapping

import numpy as np

from cep_rules.alerting import Watch
from cep_rules.language import Compiler
from cep_rules.nodes import Moment
from cep_rules.rules import Rules
from cep_rules.store import Store
from cep_rules.table import MAX_SAMPLES
from cep_rules.windows import Span
from model.alert import Alert, Pushed
from model.report import LinkQuality, Report


class Engine:
    """One site's view of the fleet. `now` is in seconds, on a clock that never goes back."""

    def __init__(self, rules: Rules, site: str) -> None:
        self._store = Store(site)
        self._watches: list[Watch] = []
        self._opened: dict[Span, float] = {}  # since when each window has had samples
        self.reload(rules)

    def reload(self, rules: Rules, now: float | None = None) -> None:
        """Unchanged rules keep their state, and windows that are still used their samples."""
        compiler, before = Compiler(rules.events), {watch.rule: watch for watch in self._watches}
        self._watches = [before.get(rule) or Watch(rule, compiler) for rule in rules.rules]
        self._spans = {span for watch in self._watches for span in watch.spans}
        self._opened = {span: at for span, at in self._opened.items() if span in self._spans}
        if now is not None:
            self._opened = dict.fromkeys(self._spans, now) | self._opened
        self._store.configure(rules.events, self._spans)
        self.rules = rules

    def observe(self, report: Report, now: float) -> None:
        """Reports that are repeated, overtaken or not whole change nothing."""
        self._store.observe(report, now)

    def observe_links(self, links: Mapping[str, LinkQuality], now: float) -> None:
        """The figures hold until the next call. A peer named here is expected to report."""
        self._store.observe_links(links, now)

    def push(self, pushed: Pushed, now: float) -> None:
        """Raises ValueError if the rules do not declare the name."""
        self.rules.check_event(pushed.name)
        self._store.push(pushed, now)

    def forget(self, site: str) -> None:
        """The site has left the fleet, and is not missed."""
        self._store.forget(site)

    def problems(self) -> list[str]:
        overfull = {span for table in set(self._store.tables.values()) for span in table.overfull()}
        return [
            f"rule {watch.rule.name}: a window needs more than {MAX_SAMPLES:,} samples in this"
            " fleet, so it sees only the newest: shorten it"
            for watch in self._watches
            if overfull.intersection(watch.spans)
        ]

    def evaluate(self, now: float) -> list[Alert]:
        """Every alert that is firing, about any site."""
        self._store.advance(now)
        if len(self._opened) < len(self._spans):
            self._opened = dict.fromkeys(self._spans, now) | self._opened
        moment = Moment(self._store.tables, self._opened, now)
        with np.errstate(all="ignore"):
            return [alert for watch in self._watches for alert in watch.evaluate(moment)]
