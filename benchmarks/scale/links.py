"""How well agents, each in a process of its own, measure the round trips put between them."""

import time

from msgspec import Struct

from benchmarks import harness
from benchmarks.fleet import alike, fleet
from console.output import table
from simulations.servers import brokers_for
from simulations.wan import Wan

RTTS = {"near": 0.01, "middle": 0.02, "far": 0.2}  # from `HOME`
HOME = "home"
SETTLE = 6.0
SHARE, MARGIN_MS = 0.1, 5.0  # a figure may be out by the larger of these


class Result(Struct):
    injected_ms: float
    rtt_ms: float
    offset_ms: float  # one clock serves all, so this is an error


def main() -> str | None:
    args = harness.parser("scale.links", __doc__).parse_args()
    with (
        brokers_for(args.broker, (HOME, *RTTS)) as brokers,
        Wan(brokers, lambda *ends: max(RTTS.get(end, 0.0) for end in ends)) as wan,
        fleet(alike(wan, services={"orders": {"sla": "3s"}}), args.logs) as agents,
    ):
        time.sleep(SETTLE)
        sites = agents[HOME].call("GET", "fleet")["sites"]
    links = {site["site"]: site["peer"]["link"] for site in sites if site["peer"]}
    results = [
        Result(1000 * rtt, 1000 * links[site]["rtt"], 1000 * links[site]["clock_offset"])
        for site, rtt in RTTS.items()
    ]
    rows = [[each.injected_ms, each.rtt_ms, each.offset_ms] for each in results]
    table(args.broker, [">injected ms", ">measured ms", ">offset ms"], rows)
    harness.save(results, args.json)
    for injected, rtt, offset in rows:
        if max(abs(rtt - injected), abs(offset)) > max(SHARE * injected, MARGIN_MS):
            return f"the target is within {SHARE:.0%} or {MARGIN_MS:g} ms"
    return None


if __name__ == "__main__":
    harness.run(main)
