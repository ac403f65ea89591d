"""The comparison of two result files, for a person or a program."""

from collections.abc import Iterator, Sequence
from typing import Any

from regraft.cli.output import heading, mark, say, table
from regraft.gates.comparison import Verdict
from regraft.gates.paired import FEWEST_DIFFERENCES
from regraft.gates.statistics import points
from regraft.results.cohorts import Cohort
from regraft.results.compare import Check, Compared, Gap

IDS_SHOWN = 5
COHORTS_SHOWN = 30
HEADLINES = {
    "better": ("Better: the candidate beats the baseline.", "bold green"),
    "worse": ("Worse: the candidate is behind the baseline.", "bold red"),
    "inconclusive": ("Inconclusive: chance alone could give this difference.", "bold yellow"),
}
UNKNOWN = "Unknown, and not taken as zero"
FAILURES = "The candidate's failures (advisory)"
FAILS = {
    "worse": "the candidate is worse",
    "not-better": "the candidate is not shown to be better",
    "left-out": "a trial is left out",
    "gates": "a gate is not passed",
}
LACKS = {
    "score": "no score",
    "partner": "no scored partner in the other file",
    "cost": "no cost",
    "latency": "no latency",
    "safety": "no safety counts",
}


def as_json(
    compared: Compared,
    verdict: Verdict | None,
    cohorts: Sequence[Cohort] | None,
    check: Check | None,
) -> dict[str, Any]:
    value = compared.model_dump()
    if verdict is not None:
        fields = verdict.model_dump(include={"evidence", "estimate", "gates"})
        value["benchmark"] = {"passed": verdict.passed, **fields}
    if cohorts is not None:
        value["cohorts"] = [cohort.model_dump() for cohort in cohorts]
    if check:
        value["check"] = check.model_dump()
    return value


def show(
    compared: Compared,
    verdict: Verdict | None,
    cohorts: Sequence[Cohort] | None,
    check: Check | None,
) -> None:
    say(*HEADLINES[compared.verdict])
    for line in figures(compared):
        say(f"  {line}")
    if compared.left_out:
        heading("Left out")
        for gap in compared.left_out:
            say(f"  {described(gap)}", "yellow")
    if compared.missing:
        heading(UNKNOWN)
        for line in missing(compared.missing):
            say(f"  {line}")
    for notice in compared.notices:
        say(f"\nNote: {notice}.", "yellow")
    if verdict is not None:
        heading(gates_title(verdict))
        table(("", "", ""), ((mark(gate.passed), gate.name, gate.reason) for gate in verdict.gates))
    if cohorts is not None:
        _show_cohorts(cohorts)
    if check:
        say(f"\n{told(check)}", "green" if check.passed else "bold red")


def figures(compared: Compared) -> list[str]:
    low, high = (points(end).removesuffix(" points") for end in compared.interval)
    differ = compared.wins + compared.losses
    chance = "p < 0.0001" if compared.p_value < 0.0001 else f"p = {compared.p_value:.3g}"
    how = "sampled" if compared.method == "monte-carlo" else "exact"
    lines = [
        f"{compared.baseline:.1%} to {compared.candidate:.1%} on {compared.cases:,} cases",
        f"{points(compared.effect)} (95% interval {low} to {high})",
        f"{compared.wins:,} up, {compared.losses:,} down, {compared.cases - differ:,} unchanged",
        f"{chance} (two-sided paired sign-flip test, {how})",
    ]
    if differ < FEWEST_DIFFERENCES:
        lines.append(f"It takes at least {FEWEST_DIFFERENCES} cases that differ to show anything.")
    if compared.verdict != "inconclusive" and compared.interval[0] <= 0 <= compared.interval[1]:
        lines.append(
            "The interval includes 0 since, unlike the test, it allows for a large unseen swing."
        )
    return lines


def missing(gaps: Sequence[Gap]) -> Iterator[str]:
    """A column that a file does not have needs no list of its cases."""
    for file in ("baseline", "candidate"):
        if absent := [gap.lacks for gap in gaps if gap.file == file and gap.every_row]:
            yield f"{file}: {', '.join(LACKS[name] for name in absent)}"
    yield from (described(gap) for gap in gaps if not gap.every_row)


def gates_title(verdict: Verdict) -> str:
    return f"Gates (benchmark): {'passed' if verdict.passed else 'not passed'}"


def told(check: Check) -> str:
    if check.passed:
        return f"The check passed. It fails if {' or '.join(FAILS[n] for n in check.fail_on)}."
    return f"The check failed: {', and '.join(FAILS[name] for name in check.failed_on)}."


def _show_cohorts(cohorts: Sequence[Cohort]) -> None:
    heading(FAILURES)
    if not cohorts:
        say("  None.")
        return
    table(
        ("", "slice", "kind", "trials", "cases", "which"),
        (
            (
                "regression" if one.regression else "",
                one.slice or "-",
                one.kind,
                f"{one.trials:,}",
                f"{one.cases:,}",
                "(held-out)" if one.held_out else some(one.ids, one.cases),
            )
            for one in cohorts[:COHORTS_SHOWN]
        ),
    )
    if len(cohorts) > COHORTS_SHOWN:
        say(f"  ... and {len(cohorts) - COHORTS_SHOWN:,} more, which --json lists")


def described(gap: Gap) -> str:
    rows = "1 row has" if gap.rows == 1 else f"{gap.rows:,} rows have"
    return f"{gap.file}: {rows} {LACKS[gap.lacks]}: {some(gap.ids, gap.cases)}"


def some(ids: Sequence[str], count: int) -> str:
    more = f" and {count - IDS_SHOWN:,} more" if count > IDS_SHOWN else ""
    return ", ".join(name[:80] for name in ids[:IDS_SHOWN]) + more
