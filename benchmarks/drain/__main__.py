"""Move backlogs across an 80 ms link, by POST /v1/drains and by Shovel or a network bridge."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks import harness
from benchmarks.drain.crossing import BRIDGES, SHOVELS, Case, Crossing, cross, lay_out
from benchmarks.drain.neighbour import HELPER, SENDER
from benchmarks.estate import Estate
from console.output import say, table

CASES = {
    "json": Case("json", 100_000, None),
    "json-acked": Case("json", 100_000, None, acks=True),
    "json-capped": Case("json", 40_000, 20),
    "random-capped": Case("random", 20_000, 20),
    "tiny-capped": Case("tiny", 60_000, 20),
    "huge-capped": Case("huge", 30, 20),
    "beside": Case("json", 100_000, None, with_neighbour=True),
}


def _cases(names: Sequence[str], scale: float, movers: Sequence[str]) -> Iterator[tuple[str, Case]]:
    for name in names:
        case = CASES[name]
        for mover in movers:
            if mover == "shedder" or not case.with_neighbour:
                yield name, replace(case, mover=mover, count=max(2, round(case.count * scale)))


def _row(name: str, crossing: Crossing) -> Sequence[object]:
    return (
        *(name, crossing.case.mover, crossing.case.count, round(crossing.body_bytes)),
        *(crossing.first_after, crossing.rate, round(crossing.wan_bytes_each)),
        *(crossing.missing, crossing.altered, crossing.duplicated, crossing.out_of_order),
        " / ".join(f"{peak:.0f}" for peak in crossing.agents_peak_mb.values()) or None,
        round(crossing.consumer_cpu_pct),
    )


def _show(broker: str, results: Sequence[tuple[str, Crossing]]) -> None:
    figures = (
        *("requests", "body B", "first after s", "a second", "WAN B each", "missing", "altered"),
        *("dup", "out of order", "peak MB", "consumer CPU %"),
    )
    table(
        f"{broker}; capped is 20 Mbit/s",
        ("case", "mover", *(f">{name}" for name in figures)),
        [_row(name, crossing) for name, crossing in results],
    )
    for _, crossing in results:
        if beside := crossing.beside:
            say(
                f"Beside the drain: reports were at most {beside.longest_report_gap:.2f} s apart "
                f"({beside.usual_report_gap:.2f} s before it); the API answered in "
                f"{beside.api_p50 * 1000:.0f} ms (at worst {beside.api_max * 1000:.0f}); "
                f"another service moved {beside.score.moved} of {beside.score.requests} "
                f"requests, and {beside.score.missed} missed its SLA."
            )


def main() -> str | None:
    parser = harness.parser("drain", __doc__)
    parser.add_argument(
        "cases", nargs="*", default=CASES, help=f"{', '.join(CASES)}; repeat one to see its spread"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="times the usual backlogs")
    parser.add_argument("--only", choices=("shedder", "rival"))
    options = parser.parse_args()
    if not set(options.cases) <= set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")
    rivals = [*(SHOVELS if options.broker == "rabbitmq" else BRIDGES)]
    chosen = {"shedder": ["shedder"], "rival": rivals, None: ["shedder", *rivals]}[options.only]
    cases = list(_cases(options.cases, options.scale, chosen))

    results = []
    with Estate(options.broker, (SENDER, HELPER)) as estate:
        lanes = [lay_out(estate, f"{case.mover}{n}", case) for n, (_, case) in enumerate(cases)]
        estate.start()
        for lane, (name, case) in zip(lanes, cases, strict=True):
            results.append((name, cross(lane, case, options.logs)))
            say(f"{name}, {case.mover}: {results[-1][1].rate:,.1f} a second")
    harness.save([crossing for _, crossing in results], options.json)
    _show(options.broker, results)
    ours = (crossing for _, crossing in results if crossing.case.mover == "shedder")
    if any(each.missing or each.altered or each.duplicated or each.out_of_order for each in ours):
        return "a drain left behind, altered, duplicated or reordered requests"
    return None


if __name__ == "__main__":
    harness.run(main)
