"""Move numbered requests through seeded faults, and fail if a promise is broken."""

from benchmarks import harness
from benchmarks.chaos.stages import Plan, run_chaos
from console.output import table


def main() -> str | None:
    parser = harness.parser("chaos", __doc__)
    parser.add_argument("--requests", type=int, default=1_000_000, help="at least so many")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--rate", type=float, default=5000, help="requests a second")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    plan = Plan(options.requests, options.faults, options.rate, options.seed)
    outcomes = run_chaos(options.broker, plan, options.logs)
    harness.save(outcomes, options.json)

    rows = [
        (
            *(each.stage, sum(each.faults.values()), round(each.seconds), each.score.moved),
            *(each.score.lost, each.score.altered, each.score.flagged, each.score.duplicated),
            each.score.unflagged_duplicates,
        )
        for each in outcomes
    ]
    totals = ("all", *map(sum, list(zip(*rows, strict=True))[1:]))
    columns = ("faults", "seconds", "moved", "lost", "altered", "flagged", "dup", "unflagged dup")
    table(
        f"{options.broker}, seed {options.seed}",
        ("stage", *(f">{name}" for name in columns)),
        [*rows, totals],
    )
    return "\n".join(f"{each.stage}: {why}" for each in outcomes for why in each.broken) or None


if __name__ == "__main__":
    harness.run(main)
