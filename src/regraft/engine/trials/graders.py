"""Turns a trial's output into a score and feedback, out of the candidate's reach.

The built-in graders accept the expected answer even if it is spelt another way, such as with other
quotation marks or in a code block.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal, DecimalException
from functools import partial
from typing import Any

import re2

from regraft import canonical, installed, plugins
from regraft.cases import answers
from regraft.cases.answers import structure
from regraft.cases.case import Case
from regraft.engine import plan
from regraft.errors import Fault, InputError, Outage
from regraft.sandbox.job import Exit, explain
from regraft.trial import Output

_FENCED = re.compile(r"(`{3,})(?:[a-z]*[ \t]*\n|json5?)?(.*)\1", re.DOTALL | re.IGNORECASE)
_NUMBER = re.compile(
    r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII
)
_CODE = re.compile(r"\+|-?0\d")  # a telephone number or a postal code is no amount
_ENDS_IN_ZERO = re.compile(r"\.\d*[1-9]0+\Z")  # as a version or a price is written on purpose
# NFKC would also make x² into x2. These are the forms that differ only in their looks.
_LOOKALIKES: dict[int, str | None] = {
    **{
        code: unicodedata.normalize("NFKC", chr(code))
        for code in (0xA0, 0x2009, 0x2026, 0x202F, 0x3000, *range(0xFB00, 0xFB07))
    },
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFFA0)},
    **dict.fromkeys((0x2018, 0x2019), "'"),
    **dict.fromkeys((0x201C, 0x201D), '"'),
    **dict.fromkeys((0x2010, 0x2011, 0x2212), "-"),
    **dict.fromkeys((0xAD, 0x200B, 0xFEFF)),
}


Grade = tuple[float, str]  # a score and its feedback
RunGrader = Callable[[plan.CommandGrader, bytes], Exit]
Grading = Callable[[Case, Output], Grade]
Comparing = plan.JsonGrader | plan.ExactGrader | plan.RegexGrader | plan.NumberGrader

MOST_FEEDBACK = 65_536  # characters from a plug-in: as much as a command may print
ONE_ITEM = (
    "the output is one item of the expected list (if any item is right, call the column"
    " `acceptable_answers`)"
)


def plain(value: Any) -> str:
    return canonical.as_text(value).replace("\r\n", "\n").strip()


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def normal(text: str) -> str:
    return text if text.isascii() else composed(text.translate(_LOOKALIKES))


def number(value: Any) -> Decimal | None:
    text = normal(plain(value))
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None


def json_in(text: str) -> Any:
    """Parses a text that is one JSON value, or one code block with it. Raises ValueError."""
    fenced = _FENCED.fullmatch(text.strip())
    return canonical.loads(fenced[2] if fenced else text)


def same_json(got: Any, wanted: Any, fold: Callable[[str], str] = str) -> bool:
    return canonical.dumps(folded(got, fold)) == canonical.dumps(folded(wanted, fold))


def same_text(text: str, expected: Any, *, ignore_case: bool) -> bool:
    """Returns whether the text is the expected answer, as text, as a number or as JSON."""

    def fold(text: str) -> str:
        return normal(text).casefold() if ignore_case else normal(text)

    wanted = plain(expected)
    if fold(text).strip() == fold(wanted).strip():
        return True
    if isinstance(expected, bool) or wanted in ("TRUE", "FALSE"):  # as a spreadsheet saves them
        return text.lower() == wanted.lower()
    if (amount := number(wanted)) is not None:
        if isinstance(expected, str) and (kept := _ENDS_IN_ZERO.search(wanted)):
            return number(text) == amount and text.endswith(kept[0])
        return number(text) == amount and not (_CODE.match(text) or _CODE.match(wanted))
    if (fenced := _FENCED.fullmatch(wanted)) is not None:
        wanted = fenced[2].strip()
    if (value := structure(wanted)) is not None:
        with suppress(ValueError):
            return same_json(json_in(text), value, fold)
    return False


def folded(value: Any, fold: Callable[[str], str]) -> Any:
    """Returns a JSON value with `fold` applied to each of its strings and keys."""
    if isinstance(value, dict):
        return {fold(key): folded(item, fold) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [folded(item, fold) for item in value]
    return fold(value) if isinstance(value, str) else value


class CaseFault(Fault):
    """A grader or a plug-in failed, and its message may quote the case."""


class GraderOutage(CaseFault, Outage):
    """A plug-in's grader failed. It may depend on a service, so it is asked again."""


def check_answers(grader: plan.Grader | None, cases: Iterable[Case]) -> None:
    """Refuses, before anything is spent, an answer that the grader could not use."""
    if isinstance(grader, plan.PluginGrader):
        _loaded(grader)
    for case in cases:
        if case.verify:
            continue
        for answer in answers.alternatives(case.expected):
            if not answers.checks(answer):
                _check_answer(grader, case, answer)


def _check_answer(grader: plan.Grader | None, case: Case, answer: Any) -> None:
    if isinstance(grader, plan.NumberGrader) and number(answer) is None:
        raise InputError(
            f"case {case.id}: the answer {answer!r} is not a plain number;"
            " write it like 1234.5, or choose another grader"
        )
    if isinstance(grader, plan.RegexGrader):
        try:
            _pattern(grader, answer)
        except re2.error:
            raise InputError(
                f"case {case.id}: the answer {answer!r} is not an RE2 pattern"
                " (no look-around or back-references); correct it"
            ) from None


def grade(
    grader: plan.Grader, case: Case, output: Output, run_grader: RunGrader, delegate: Grading
) -> Grade:
    """Grades an output. `delegate` does that for a judge, or a target with its own grader."""
    if output.failure:
        return 0.0, output.failure
    if output.replay and output.replay.verified is not None and output.detail:
        return float(output.replay.verified), output.detail["check"]
    match grader:
        case plan.JsonGrader() | plan.ExactGrader() | plan.RegexGrader() | plan.NumberGrader():
            return _compared(_for_case(grader, case), case.expected, output)
        case plan.JudgeGrader() | plan.LeadGrader():
            return delegate(case, output)
        case plan.PluginGrader():
            return _grade_by_plugin(grader, case, output)
        case plan.CommandGrader():
            question = {"input": case.input, "expected": case.expected, "output": output.value}
            return _read_command_grade(run_grader(grader, f"{json.dumps(question)}\n".encode()))


def is_unfinished(grader: plan.Grader | None, case: Case, output: Output) -> bool:
    """Returns whether an output that was cut off might have scored more if it had gone on."""
    if not isinstance(grader, Comparing):
        return True
    if _compared(grader, case.expected, output)[0] == 1:
        return False
    text, wanted = plain(output.value).casefold(), answers.alternatives(case.expected)
    if isinstance(grader, plan.RegexGrader) or any(map(answers.checks, wanted)):
        return True
    return text.startswith(("{", "[", "`")) or any(
        plain(answer).casefold().startswith(text) for answer in wanted
    )


def _for_case(grader: Comparing, case: Case) -> Comparing:
    """Makes the grader literal if the answer is the input respelt, since spelling is the task."""
    if isinstance(grader, plan.ExactGrader) and same_text(
        plain(case.input), case.expected, ignore_case=False
    ):
        return grader.model_copy(update={"literal": True})
    return grader


def _compared(grader: Comparing, expected: Any, output: Output) -> Grade:
    wanted = answers.alternatives(expected)
    if wanted != [expected] and _json(wanted, output)[0]:
        return 1.0, ""  # the list was the answer after all
    return max((_against(grader, answer, output) for answer in wanted), key=lambda one: one[0])


def _against(grader: Comparing, answer: Any, output: Output) -> Grade:
    text = plain(output.value)
    if checks := answers.checks(answer):
        return _asserted(checks, text)
    match grader:
        case plan.JsonGrader():
            return _json(answer, output)
        case plan.ExactGrader():
            return _exact(grader, answer, text)
        case plan.RegexGrader():
            found = _pattern(grader, answer).search(composed(text).encode(errors="replace"))
            return (1.0, "") if found else (0.0, "the output does not match the expected pattern")
        case plan.NumberGrader():
            return _near(grader, answer, text)


def _asserted(checks: list[tuple[str, Any]], text: str) -> Grade:
    equal = partial(same_text, text, ignore_case=False)
    for name, value in checks:
        wanted = folded(value, composed)
        if not answers.holds(name, wanted, composed(text), equal):
            return 0.0, f"the output fails the assertion `{name}`"
    return 1.0, ""


def _exact(grader: plan.ExactGrader, answer: Any, text: str) -> Grade:
    if grader.literal:
        fold = str.casefold if grader.ignore_case else str
        return float(fold(text) == fold(plain(answer))), ""
    if same_text(text, answer, ignore_case=grader.ignore_case):
        return 1.0, ""
    items = answers.structure(plain(answer))
    return 0.0, ONE_ITEM if isinstance(items, list) and text in items else ""


def _json(answer: Any, output: Output) -> Grade:
    try:
        value = output.value if output.is_json else json_in(output.value)
    except ValueError:
        return 0.0, "the output is not exactly one JSON value"
    if isinstance(answer, str) and isinstance(value, dict | list):
        answer = answers.structure(answer.strip())  # an export may hold JSON as text
    # A program chooses its characters. A model's tokenizer does that for it.
    return float(same_json(value, answer, str if output.is_json else normal)), ""


def _pattern(grader: plan.RegexGrader, answer: Any) -> Any:
    # RE2 takes linear time, whatever a candidate prints.
    options = re2.Options()
    options.case_sensitive = not grader.ignore_case
    options.log_errors = False
    return re2.compile(composed(plain(answer)).encode(errors="replace"), options)


def _near(grader: plan.NumberGrader, answer: Any, text: str) -> Grade:
    got, wanted = number(text), number(answer)
    if got is None or wanted is None:
        return 0.0, "the output is not just a number"
    relative = Decimal(str(grader.relative_tolerance)) * abs(wanted)
    try:
        return float(abs(got - wanted) <= max(Decimal(str(grader.tolerance)), relative)), ""
    except DecimalException:
        return 0.0, "the number is out of range"


def _loaded(grader: plan.PluginGrader) -> tuple[installed.Plugin, plugins.Grader]:
    return installed.exact(
        "grader", grader.name, grader.distribution, grader.version, grader.options
    )


def _grade_by_plugin(grader: plan.PluginGrader, case: Case, output: Output) -> Grade:
    plugin, made = _loaded(grader)
    with plugin.running(GraderOutage):
        # Copies, since later trials have the same case.
        answer = made.grade(*deepcopy((case.input, case.expected, output.value)))
        score, feedback = answer if isinstance(answer, tuple) else (answer, "")
        if not hasattr(score, "__float__") or not 0 <= float(score) <= 1:
            raise ValueError(f"it gave {answer!r:.200}, not a score from 0 to 1")
        return float(score), canonical.encodable(canonical.clip(str(feedback or ""), MOST_FEEDBACK))


def _read_command_grade(ended: Exit) -> Grade:
    # An exit code is no score: a grader that crashed would fail every candidate unnoticed.
    if ended.failure:
        raise CaseFault(f"the grader {explain(ended)}; it sees only the files in grader.files")
    printed = ended.stdout.decode(errors="replace")
    try:
        answer = canonical.loads(printed)
    except ValueError:
        answer = None
    fields = answer if isinstance(answer, dict) else {"score": answer}
    score = fields.get("score")
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise CaseFault(
            f"the grader printed {printed[:200]!r}; it must print a score from 0 to 1,"
            ' or {"score": ..., "feedback": ...}'
        )
    return float(score), canonical.as_text(fields.get("feedback", ""))
