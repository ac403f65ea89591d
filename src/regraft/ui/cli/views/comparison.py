"""Shows a comparison of two result files: in a terminal, as JSON, or as GitHub's Markdown.

In Markdown, whatever may hold a user's text is a code span, where GitHub makes no link, mention,
reference or emoji. None is in a table, where a bar would end even a code span.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from regraft.canonical import clip
from regraft.engine.results.compare import Cohort, FailOnCheck, FileComparison, IncompleteRows
from regraft.gates.comparison import Verdict
from regraft.gates.paired import FEWEST_DIFFERENCES
from regraft.gates.statistics import points
from regraft.ui.cli.output import heading, mark, safe, say, table
from regraft.wording import counted

IDS_SHOWN = 5
COHORTS_SHOWN = 30
HEADLINES = {
    "better": ("Better: the candidate beats the baseline.", "bold green"),
    "worse": ("Worse: the candidate is behind the baseline.", "bold red"),
    "inconclusive": ("Inconclusive: chance alone could give this difference.", "bold yellow"),
}
MOVED = {"better": "rose", "worse": "fell"}
UNPAIRED = "With no score or no partner"
UNKNOWN = "Unknown, and not taken as zero"
FAILURES = "The candidate's failures (advisory)"
FAILS = {
    "worse": "the candidate is worse",
    "not-better": "the candidate is not shown to be better",
    "left-out": "a trial has no score or no partner",
    "gates": "a gate is not passed",
}
MAY_BE_WORSE = "the candidate is worse once its missing results and its controls are counted"
LACKS = {
    "score": "no score",
    "partner": "no scored partner in the other file",
    "cost": "no cost",
    "latency": "no latency",
    "safety": "no safety counts",
}

MOST_BYTES = 60_000  # a comment may have 65,536 characters
SPAN_CHARACTERS = 600
CUT = "\n\nThe rest is left out for its size; `--json` has it all."


def as_json(
    compared: FileComparison,
    verdict: Verdict | None,
    cohorts: Sequence[Cohort] | None,
    check: FailOnCheck | None,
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
    compared: FileComparison,
    verdict: Verdict | None,
    cohorts: Sequence[Cohort] | None,
    check: FailOnCheck | None,
) -> None:
    say(*headline(compared))
    for line in figures(compared):
        say(f"  {line}")
    if compared.left_out:
        heading(UNPAIRED)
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
        show_cohorts(cohorts)
    if check:
        say(f"\n{check_result(check, compared)}", "green" if check.passed else "bold red")


def headline(compared: FileComparison) -> tuple[str, str]:
    """Returns the headline's text and its style."""
    text, style = HEADLINES[compared.verdict]
    if compared.verdict == "inconclusive":
        if compared.controls and not compared.controls.passed:
            text = "Inconclusive: the negative controls fell."
        elif compared.incomplete and (
            compared.may_be_worse or compared.paired_only.verdict != "inconclusive"
        ):
            text = "Inconclusive: too many results are missing."
        elif compared.sign_test.verdict != "inconclusive":
            most = MOVED[compared.sign_test.verdict]
            text = f"Inconclusive on the mean, though most of the cases that changed {most}."
    return text, style


def figures(compared: FileComparison) -> list[str]:
    low, high = (points(end).removesuffix(" points") for end in compared.interval)
    differ = compared.wins + compared.losses
    how = "exact McNemar" if compared.method == "binomial" else "Gaffke"
    cases = counted(compared.cases, f"{compared.lane} case" if compared.lane else "case")
    lines = [
        f"{compared.baseline:.1%} to {compared.candidate:.1%} on {cases}"
        + (" with a score in both files" if compared.incomplete else ""),
        f"{points(compared.effect)} (95% interval {low} to {high})",
        f"{compared.wins:,} up, {compared.losses:,} down, {compared.cases - differ:,} unchanged",
        f"{_chance(compared.p_value)} (two-sided {how} test)",
    ]
    if not compared.cases:
        lines = [f"No {compared.lane or 'judged'} case has a score in both files."]
    return [*lines, *_remarks(compared)]


def _remarks(compared: FileComparison) -> Iterator[str]:
    """Yields what the data show short of a verdict."""
    alone, signs, controls = compared.paired_only, compared.sign_test, compared.controls
    if controls:
        yield controls.reason + ("" if controls.passed else ", which rules out better")
    if compared.incomplete:
        yield (
            f"Results are missing on {counted(compared.incomplete, 'case')}. The test and the"
            " interval count them against either claim."
        )
    if compared.verdict != "inconclusive":
        return
    if compared.incomplete and alone.verdict != "inconclusive":
        yield f"On the scored trials alone it would be {alone.verdict} ({_chance(alone.p_value)})."
    if compared.may_be_worse and alone.verdict != "worse" and (not controls or controls.passed):
        yield "If the missing results are failures, the candidate is worse."
    if signs.verdict != alone.verdict == "inconclusive":
        yield (
            f"Most of the cases that changed {MOVED[signs.verdict]} (sign test,"
            f" {_chance(signs.p_value)}). A rare large swing the other way could still outweigh"
            " that; more cases would tell."
        )
    if compared.wins + compared.losses < FEWEST_DIFFERENCES and not compared.incomplete:
        yield f"It takes at least {FEWEST_DIFFERENCES} cases that differ to show anything."


def _chance(p_value: float) -> str:
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.3g}"


def missing(gaps: Sequence[IncompleteRows]) -> Iterator[str]:
    """A column that a file does not have needs no list of its cases."""
    for file in ("baseline", "candidate"):
        if absent := [gap.lacks for gap in gaps if gap.file == file and gap.every_row]:
            yield f"{file}: {', '.join(LACKS[name] for name in absent)}"
    yield from (described(gap) for gap in gaps if not gap.every_row)


def gates_title(verdict: Verdict) -> str:
    return f"Gates (benchmark): {'passed' if verdict.passed else 'not passed'}"


def check_result(check: FailOnCheck, compared: FileComparison) -> str:
    if check.passed:
        return f"The check passed. It fails if {' or '.join(FAILS[n] for n in check.fail_on)}."
    reasons = FAILS if compared.verdict == "worse" else FAILS | {"worse": MAY_BE_WORSE}
    return f"The check failed: {', and '.join(reasons[name] for name in check.failed_on)}."


def show_cohorts(cohorts: Sequence[Cohort]) -> None:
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


def described(gap: IncompleteRows) -> str:
    rows = "1 row has" if gap.rows == 1 else f"{gap.rows:,} rows have"
    return f"{gap.file}: {rows} {LACKS[gap.lacks]}: {some(gap.ids, gap.cases)}"


def some(ids: Sequence[str], count: int) -> str:
    more = f" and {count - IDS_SHOWN:,} more" if count > IDS_SHOWN else ""
    return ", ".join(name[:80] for name in ids[:IDS_SHOWN]) + more


def markdown(
    compared: FileComparison,
    verdict: Verdict | None,
    cohorts: Sequence[Cohort] | None,
    check: FailOnCheck | None,
) -> str:
    kept: list[str] = []
    room = MOST_BYTES - len(CUT)
    for line in _lines(compared, verdict, cohorts, check):
        if (room := room - len(line.encode()) - 1) < 0:
            return "\n".join(kept) + CUT
        kept.append(line)
    return "\n".join(kept)


def code(text: str) -> str:
    text = clip(" ".join(safe(text).split()), SPAN_CHARACTERS)
    # GitHub's parser ends no span with more than 80 backticks.
    text = re.sub("`{11,}", "`" * 10 + "...", text)
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {text} {ticks}"


def _lines(
    compared: FileComparison,
    verdict: Verdict | None,
    cohorts: Sequence[Cohort] | None,
    check: FailOnCheck | None,
) -> Iterator[str]:
    yield f"### {headline(compared)[0]}"
    if check:
        yield f"\n**{check_result(check, compared)}**"
    yield from _section("", figures(compared))
    yield from _section(UNPAIRED, [code(described(g)) for g in compared.left_out])
    if verdict is not None:
        gates = [
            f"{'pass' if gate.passed else '**FAIL**'} {gate.name}: {code(gate.reason)}"
            for gate in verdict.gates
        ]
        yield from _section(gates_title(verdict), gates)
    yield from _section(UNKNOWN, list(map(code, missing(compared.missing))))
    yield from _section("Notes", list(map(code, compared.notices)))
    if cohorts is not None:
        shown = list(map(_cohort, cohorts[:COHORTS_SHOWN]))
        if more := len(cohorts) - len(shown):
            shown.append(f"and {more:,} more")
        yield from _section(FAILURES, shown or ["None"])


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"\n#### {title}\n" if title else ""
        yield from (f"- {item}" for item in items)


def _cohort(one: Cohort) -> str:
    where = f" in {code(one.slice)}" if one.slice else ""
    size = f"{counted(one.trials, 'trial')} of {counted(one.cases, 'case')}"
    which = "held-out" if one.held_out else code(some(one.ids, one.cases))
    return f"{'**Regression:** ' if one.regression else ''}{code(one.kind)}{where}, {size}: {which}"
