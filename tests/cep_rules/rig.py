"""An engine fed from short descriptions of reports."""

import itertools

import yaml

from cep_rules import Engine, load_rules
from model.report import Member, Report, ServiceReport

BUILTIN = load_rules()


class Rig:
    """Runs the given rules alone, or with none given the built-in ones, at the site `home`."""

    def __init__(self, folder, *rules, **keys):
        self.path = folder / "rules.yaml"
        self.engine = Engine(self.load(*rules, **keys) if rules else BUILTIN, "home")
        self._seq = itertools.count(1)

    def load(self, *rules, **keys):
        entries = [
            {"alert": f"R{n}"} | ({"expr": rule} if isinstance(rule, str) else rule)
            for n, rule in enumerate(rules)
        ]
        file = {"disable": [rule.name for rule in BUILTIN.rules], "rules": entries, **keys}
        self.path.write_text(yaml.safe_dump(file))
        return load_rules(self.path)

    def report(
        self, now, site="home", *, agent="main", run="1", seq=None, names=("q",), of=None, **figures
    ):
        """`of` holds the report's own fields, and `figures` those of each service in `names`."""
        report = Report(
            member=Member(site, agent, run),
            seq=next(self._seq) if seq is None else seq,
            clock=0.0,
            services=tuple(ServiceReport(name=n, **{"sla": 10.0} | figures) for n in names),
            **{"every": 1.0} | (of or {}),
        )
        self.engine.observe(report, now)

    def step(self, now, *args, **figures):
        self.report(now, *args, **figures)
        return self.engine.evaluate(now)

    def firing(self, field, values, start=0):
        """One report a second; a 1 for each after which something fires."""
        steps = enumerate(values, start)
        return "".join(str(int(bool(self.step(now, **{field: value})))) for now, value in steps)

    def labels(self, now):
        return sorted("/".join(a.labels.values()) for a in self.engine.evaluate(now))

    def value(self, now):
        (alert,) = self.engine.evaluate(now)
        return alert.values["value"]
