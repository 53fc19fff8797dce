from cep_rules import load_rules
from model import Alert, Sample
from monitor.estimate import Estimator
from shedder.deciding.limits import Limits
from shedder.deciding.overload import Overload


def test_calm_time_before_an_alert_does_not_count_towards_its_stretch():
    limits = Limits(*map(load_rules(None).vars.get, Limits._fields))
    gone = Alert(name="Gone", labels={}, action="shed", since=1000, keep=0.3, stretch=0.4)
    queue = Estimator(sla=3.0, step=0.25)
    queue.observe(Sample(depth=10, consumers=0), 999)
    overload = Overload(queue)
    overload.spare = 100.0  # from an earlier overload
    assert overload.demand([], limits, 1000) is None
    overload.taken(1)
    assert overload.demand([gone], limits, 1000.25).count == 10
