"""Turns a trial's output into a score and feedback, out of the candidate's reach."""

import json
import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from decimal import Decimal, DecimalException
from functools import cache
from typing import Any

import re2

from regraft import canonical, installed, plugins
from regraft.cases.case import Case
from regraft.config import plan
from regraft.errors import Fault, InputError, Outage
from regraft.lenses import grading
from regraft.sandbox.exits import explain
from regraft.sandbox.job import Exit
from regraft.trial import Output

Grade = tuple[float, str]
RunGrader = Callable[[plan.CommandGrader, bytes], Exit]
AskJudge = Callable[[Case, Output], Grade]

MOST_FEEDBACK = 65_536  # characters from a plug-in: as much as a command may print
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)


class GraderFault(Fault):
    """A command or a plug-in gave no score."""


class GraderOutage(GraderFault, Outage):
    """A plug-in may rest on a service, so it is asked again."""


def check_answers(grader: plan.Grader | None, cases: Iterable[Case]) -> None:
    """Refuse, before anything is spent, an answer that the grader could not use."""
    if isinstance(grader, plan.PluginGrader):
        _loaded(grader.model_dump_json())
    for case in cases:
        if case.verify:
            continue
        if isinstance(grader, plan.NumberGrader) and _number(case.expected) is None:
            raise InputError(
                f"case {case.id}: the answer {case.expected!r} is not a plain number;"
                " write it like 1234.5, or choose another grader"
            )
        if isinstance(grader, plan.RegexGrader):
            try:
                _pattern(grader, case)
            except re2.error:
                raise InputError(
                    f"case {case.id}: the answer {case.expected!r} is not an RE2 pattern"
                    " (no look-around or back-references); correct it"
                ) from None


def grade(
    grader: plan.Grader, case: Case, output: Output, run_grader: RunGrader, judge: AskJudge
) -> Grade:
    if output.failure:
        return 0.0, output.failure
    if output.replay and output.replay.verified is not None and output.detail:
        return float(output.replay.verified), output.detail["check"]
    text = _plain(output.value)
    match grader:
        case plan.JsonGrader():
            return _json(case, output)
        case plan.ExactGrader():
            fold = str.casefold if grader.ignore_case else str
            return float(fold(text) == fold(_plain(case.expected))), ""
        case plan.RegexGrader():
            found = _pattern(grader, case).search(text.encode(errors="replace"))
            return (1.0, "") if found else (0.0, "the output does not match the expected pattern")
        case plan.NumberGrader():
            return _near(grader, case, text)
        case plan.LeadGrader():
            return grading.grade(case.input, case.expected, output.value)
        case plan.JudgeGrader():
            return judge(case, output)
        case plan.PluginGrader():
            return _plugged(grader, case, output)
        case plan.CommandGrader():
            question = {"input": case.input, "expected": case.expected, "output": output.value}
            return _commanded(run_grader(grader, f"{json.dumps(question)}\n".encode()))


def _plain(value: Any) -> str:
    return canonical.as_text(value).replace("\r\n", "\n").strip()


def _json(case: Case, output: Output) -> Grade:
    try:
        value = output.value if output.is_json else canonical.loads(output.value)
    except ValueError:
        return 0.0, "the output is not exactly one JSON value"
    return float(canonical.dumps(value) == canonical.dumps(case.expected)), ""


def _pattern(grader: plan.RegexGrader, case: Case) -> Any:
    # RE2 takes linear time, whatever a candidate prints.
    options = re2.Options()
    options.case_sensitive = not grader.ignore_case
    options.log_errors = False
    return re2.compile(_plain(case.expected).encode(errors="replace"), options)


def _number(value: Any) -> Decimal | None:
    text = _plain(value)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _near(grader: plan.NumberGrader, case: Case, text: str) -> Grade:
    got, wanted = _number(text), _number(case.expected)
    if got is None or wanted is None:
        return 0.0, "the output is not just a number"
    relative = Decimal(str(grader.relative_tolerance)) * abs(wanted)
    try:
        return float(abs(got - wanted) <= max(Decimal(str(grader.tolerance)), relative)), ""
    except DecimalException:
        return 0.0, "the number is out of range"


@cache
def _loaded(written: str) -> tuple[installed.Plugin, plugins.Grader]:
    grader = plan.PluginGrader.model_validate_json(written)
    plugin = installed.find("grader", grader.name)
    if (plugin.distribution, plugin.version) != (grader.distribution, grader.version):
        raise InputError(
            f"this was measured with {grader.distribution} {grader.version}, and {plugin} may score"
            " differently; install that version, or run `regraft evolve` again"
        )
    return plugin, plugin.make(grader.options)


def _plugged(grader: plan.PluginGrader, case: Case, output: Output) -> Grade:
    plugin, made = _loaded(grader.model_dump_json())
    with plugin.running(GraderOutage):
        # Copies, since later trials have the same case.
        answer = made.grade(*deepcopy((case.input, case.expected, output.value)))
        score, feedback = answer if isinstance(answer, tuple) else (answer, "")
        if not hasattr(score, "__float__") or not 0 <= float(score) <= 1:
            raise ValueError(f"it gave {answer!r:.200}, not a score from 0 to 1")
        return float(score), canonical.encodable(canonical.clip(str(feedback or ""), MOST_FEEDBACK))


def _commanded(ended: Exit) -> Grade:
    # An exit code is no score: a grader that crashed would fail every candidate unnoticed.
    if ended.failure:
        raise GraderFault(f"the grader {explain(ended)}; it sees only the files in grader.files")
    said = ended.stdout.decode(errors="replace")
    try:
        answer = canonical.loads(said)
    except ValueError:
        answer = None
    fields = answer if isinstance(answer, dict) else {"score": answer}
    score = fields.get("score")
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise GraderFault(
            f"the grader printed {said[:200]!r}; it must print a score from 0 to 1,"
            ' or {"score": ..., "feedback": ...}'
        )
    return float(score), canonical.as_text(fields.get("feedback", ""))
