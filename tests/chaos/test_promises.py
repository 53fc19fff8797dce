"""Every kind of fault once, between real agent processes on real brokers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.chaos.stages import STAGES, Plan, run_chaos
from benchmarks.estate import KINDS

PLAN = Plan(requests=1000, faults=0, rate=100, seed=1)


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """A run is mostly waiting, so those for the selected brokers go on together."""
    selected = {
        item.callspec.params["kind"]
        for item in request.session.items
        if item.module is request.module
    }
    with ThreadPoolExecutor() as pool:
        yield {
            kind: pool.submit(run_chaos, kind, PLAN, tmp_path_factory.mktemp(f"chaos-{kind}"))
            for kind in selected
        }


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", KINDS)
def test_the_promises_hold(runs, kind):
    outcomes = runs[kind].result()
    assert {outcome.stage: outcome.broken for outcome in outcomes if outcome.broken} == {}
    for stage, outcome in zip(STAGES, outcomes, strict=True):
        assert outcome.faults.keys() == stage.faults.keys()
        assert outcome.score.moved > 0
