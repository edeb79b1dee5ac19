"""Puts results into words."""

from collections import Counter, defaultdict

from scripts.sweeping.verdicts import Finding, Result, Verdict


def account(result: Result, *, every_run: bool = False) -> str:
    """The verdict, and under it the runs that fell short, those that did so alike together."""
    alike: dict[Finding, list[str]] = defaultdict(list)
    for name, finding in result.runs.items():
        is_short = finding.verdict.rank > Verdict.RIGHT.rank
        if every_run or is_short or result.verdict == Verdict.NOT_JUDGED:
            alike[finding].append(name)
    lines = [f"{result.model_type}: {result.verdict.upper()}: {result.note}"]
    for finding, names in alike.items():
        lines.append(f"    [{'; '.join(names)}] {finding.verdict} {finding.detail}".rstrip())
        lines += [f"        {event}" for event in finding.events]
    return "\n".join(lines)


def summary(results: list[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    lines = ["| Verdict | Types |", "|---|---|"]
    lines += [f"| {verdict} | {counts[verdict]} |" for verdict in Verdict]
    runs = Counter(
        (name.partition(",")[0], finding.verdict != Verdict.NOT_JUDGED)
        for result in results
        for name, finding in result.runs.items()
    )
    lines += ["", "| Mode | Runs judged | Not judged |", "|---|---|---|"]
    for mode in dict.fromkeys(mode for mode, _ in runs):
        lines.append(f"| {mode} | {runs[mode, True]} | {runs[mode, False]} |")
    for verdict in (Verdict.REFUSED, Verdict.PARTLY_SHOWN):
        if chosen := [result for result in results if result.verdict == verdict]:
            lines += ["", f"{verdict.capitalize()}:"]
            lines += [f"- {result.model_type}: {_first_event(result)}" for result in chosen]
    if failed := [result.model_type for result in results if result.verdict.fails]:
        lines += ["", f"Failed: {' '.join(failed)}"]
    return "\n".join(lines)


def _first_event(result: Result) -> str:
    return next(event for finding in result.runs.values() for event in finding.events)
