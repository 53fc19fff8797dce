"""Results as headings and rows, for the terminal and the page. A > marks a column of figures."""

from collections.abc import Iterable, Mapping

from config import show_duration
from simulations.history import Verdict
from simulations.scenario import Replay, Scenario
from simulations.simulate import Result
from simulations.study import Study

Table = tuple[list[str], list[list[str | int | None]]]


def results_table(studies: Mapping[str, Study]) -> Table:
    """`studies` is keyed by the swept value, or by "" when there is no sweep."""
    records = []
    for label, study in studies.items():
        for policy, result in study.results.items():
            several = len(result.services) > 1
            parts = {"(all)": result, **result.services} if several else {"": result}
            records += [
                {"with": label, "policy": policy, "service": service, **_figures(part)}
                for service, part in parts.items()
            ]
    headings = [name for name in records[0] if any(record[name] for record in records)]
    return headings, [[record[name] for name in headings] for record in records]


def notes(studies: Mapping[str, Study]) -> list[str]:
    results = [result for study in studies.values() for result in study.results.values()]
    lines = ["missed: waited longer than the SLA, or was never served. moved: served elsewhere."]
    if not any(result.requests for result in results):
        lines.append("No request arrives within the duration.")
    if any(result.missed_ci95 is not None for result in results):
        lines.append("Figures are means over the runs, ± a 95% confidence interval.")
    if step := max(result.step or 0 for result in results):
        lines.append(f"bound: the best possible with foresight, in steps of {show_duration(step)}.")
    return lines


def gap_notes(scenarios: Iterable[Scenario]) -> list[str]:
    """A gap in a trace may have been a quiet spell, or a failure to record a busy one."""
    loads = [s.sites[site][service].load for s in scenarios for site, service in s.places()]
    lines = []
    for load in (each for each in loads if isinstance(each, Replay)):
        trace, gaps = load.recorded, []
        if trace.missing:
            gaps.append(f"{trace.missing:,} bucket(s) of {show_duration(trace.bucket)} with no row")
        if rows := trace.uncounted:
            gaps.append(f"{len(rows):,} row(s) with no count, the first on line {rows[0]}")
        if gaps:
            lines.append(f"{load.trace.name} has gaps, played as no load: {', and '.join(gaps)}.")
    return list(dict.fromkeys(lines))


def _figures(result: Result) -> dict[str, str | int | None]:
    waits = {"p50": result.wait_p50, "p95": result.wait_p95, "p99": result.wait_p99}
    return {
        ">requests": f"{result.requests:,}",
        ">missed": _share(result.missed_pct, result.missed_ci95),
        ">moved": _share(result.moved_pct, result.moved_ci95),
        **{f">wait {p}": None if w is None else show_duration(w) for p, w in waits.items()},
        ">never served": result.unserved,
        ">rescued": result.rescued,
        ">duplicated": result.duplicated,
    }


def _share(percent: float, interval: float | None) -> str:
    figure = "<0.1%" if 0 < percent < 0.05 else f"{percent:.1f}%"
    return figure if interval is None else f"{figure} ± {interval:.1f}"


def verdict_table(verdict: Verdict) -> Table:
    headings = ["service", ">breaches", ">late for", ">warning", ">unwarned", ">false alarms"]
    headings += [">averted", ">replayed", ">missed", ">if acting", ">moved"]
    rows: list[list[str | int | None]] = []
    for each in verdict.services:
        again = each.replayed
        warning = None if each.warning is None else show_duration(each.warning)
        rows.append(
            [
                *(each.service, each.breaches, show_duration(each.late_for), warning),
                *(each.unwarned, each.false_alarms, each.averted),
                f"{again.episodes if again else 0} of {each.episodes}",
                *((again.missed_without, again.missed_with, again.moved) if again else [None] * 3),
            ]
        )
    return headings, rows


def verdict_notes(verdict: Verdict) -> list[str]:
    if not verdict.services:
        calm = f"No breach and no warning for any of {verdict.calm} service(s)."
        return [
            calm if verdict.calm else "Nothing was recorded in that time: was the agent running?"
        ]
    replayed = [each.replayed for each in verdict.services if each.replayed]
    missed = sum(each.missed_without for each in replayed)
    saved = missed - sum(each.missed_with for each in replayed)
    lines = [
        f"Replayed in the simulator, acting saves {saved:,} of {missed:,} late requests, "
        f"and moves {sum(each.moved for each in replayed):,}."
    ]
    if not replayed:
        lines = ["What acting would save is unknown: a replay needs a known capacity."]
    elif sum(e.episodes for e in replayed) < sum(each.episodes for each in verdict.services):
        lines.append("Only the worst episodes in which a capacity is known were replayed.")
    if verdict.calm:
        lines.append(f"{verdict.calm} other service(s) had no breach and no warning.")
    return lines
