"""A comparison as GitHub's Markdown, for a job's summary or a comment on a pull request.

Whatever may hold a user's text is a code span, where GitHub makes no link, mention, reference or
emoji. None is in a table, where a bar would end even a code span.
"""

import re
from collections.abc import Iterator, Sequence

from regraft.canonical import clip
from regraft.cli.output import safe
from regraft.cli.views import comparison
from regraft.gates.comparison import Verdict
from regraft.results.cohorts import Cohort
from regraft.results.compare import Check, Compared
from regraft.wording import counted

MOST_BYTES = 60_000  # a comment may have 65,536 characters
SPAN_CHARACTERS = 600
CUT = "\n\nThe rest is left out for its size; `--json` has it all."


def markdown(
    compared: Compared,
    verdict: Verdict | None,
    cohorts: Sequence[Cohort] | None,
    check: Check | None,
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
    compared: Compared,
    verdict: Verdict | None,
    cohorts: Sequence[Cohort] | None,
    check: Check | None,
) -> Iterator[str]:
    yield f"### {comparison.headline(compared)[0]}"
    if check:
        yield f"\n**{comparison.told(check, compared)}**"
    yield from _section("", comparison.figures(compared))
    yield from _section(
        comparison.UNPAIRED, [code(comparison.described(g)) for g in compared.left_out]
    )
    if verdict is not None:
        gates = [
            f"{'pass' if gate.passed else '**FAIL**'} {gate.name}: {code(gate.reason)}"
            for gate in verdict.gates
        ]
        yield from _section(comparison.gates_title(verdict), gates)
    yield from _section(comparison.UNKNOWN, list(map(code, comparison.missing(compared.missing))))
    yield from _section("Notes", list(map(code, compared.notices)))
    if cohorts is not None:
        shown = list(map(_cohort, cohorts[: comparison.COHORTS_SHOWN]))
        shown += [f"and {len(cohorts) - len(shown):,} more"] * (len(cohorts) > len(shown))
        yield from _section(comparison.FAILURES, shown or ["None"])


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"\n#### {title}\n" if title else ""
        yield from (f"- {item}" for item in items)


def _cohort(one: Cohort) -> str:
    where = f" in {code(one.slice)}" if one.slice else ""
    size = f"{counted(one.trials, 'trial')} of {counted(one.cases, 'case')}"
    which = "held-out" if one.held_out else code(comparison.some(one.ids, one.cases))
    return f"{'**Regression:** ' * one.regression}{code(one.kind)}{where}, {size}: {which}"
