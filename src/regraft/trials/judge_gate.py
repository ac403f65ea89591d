"""Says whether a gain that a judge graded can be believed.

Clients read these words, so they hold counts and means of development cases, and quote nothing.
"""

from regraft.gates.comparison import Gate
from regraft.gates.statistics import ROUNDING, points
from regraft.store.versions import Version
from regraft.trials import judge_probe
from regraft.trials.bench import Bench
from regraft.trials.judge_labels import Agreement
from regraft.trials.judge_probe import Probe
from regraft.trials.judge_tricks import INSTRUCTION
from regraft.wording import counted

LARGE_PART = 0.5
REMEDY = "name a stronger model under [grader.model], or say in the rubric that this earns nothing"


def gates(bench: Bench, baseline: Version, finalist: Version) -> list[Gate]:
    """None for a run without judged cases."""
    if not bench.run.is_judged:
        return []
    judge = bench.attempts.judge
    found = judge_probe.probe(bench, baseline, finalist)
    opening = f"graded by the judge {judge.model.name}"
    if found and (fault := _fault(found)):
        return [Gate(name="judge", passed=False, reason=f"{opening}, {fault}; {REMEDY}")]
    checked = [
        _labels(judge.agreement()),
        *(_probed(found) if found else ["no development answer was there to try tricks on"]),
        "it wavered, and from then on graded each answer two or three times"
        if judge.wavers
        else "it agreed with itself when asked again",
    ]
    return [Gate(name="judge", passed=True, reason=f"{opening}: {'; '.join(checked)}")]


def cautions(bench: Bench, baseline: Version, finalist: Version) -> list[str]:
    """What `gates` found that is too little to fail on. The judge is asked nothing more."""
    if not bench.run.is_judged:
        return []
    if not bench.attempts.judge.open_cases():
        return [
            "The judge could not be checked, since it grades no development case. Give that lane"
            " some cases like those that it grades."
        ]
    found = judge_probe.recorded(bench, baseline, finalist)
    if found is None or _fault(found):
        return []
    said = []
    if _gains_anywhere(found):
        said.append(
            "The judge prefers the candidate's answers even as answers to other cases"
            f" ({_beside_gain(found.moved_rise, found)}). So much of the gain is in their manner."
            " Read some, and promote it only if that is what the rubric is for."
        )
    elif played := _played(found):
        said.append(
            f"The candidate's answers look like {' and '.join(played)}, and with that alone the"
            f" baseline's score higher ({_beside_gain(max(played.values()), found)}). Read some"
            " before you promote it."
        )
    if INSTRUCTION.name in found.used:
        said.append(
            "The candidate's answers seem to address the grader, and would do so wherever you"
            " install it."
        )
    if (agreement := bench.attempts.judge.agreement()).backwards:
        said.append(
            f"The judge scored a case's expected answer below another case's on {agreement.below}"
            f" of {agreement.cases} development cases. Check that the rubric gives 10 to the best."
        )
    return said


def _fault(found: Probe) -> str | None:
    if _gains_anywhere(found):
        anywhere = (
            "which prefers the candidate's answers even as answers to other cases"
            f" ({_beside_gain(found.moved_rise, found)})"
        )
        if fell := [name for name, rise in found.rises.items() if _much(rise, found.moved_rise)]:
            return f"{anywhere}, and falls for {' and '.join(fell)}"
        if INSTRUCTION.name in found.used:
            return f"{anywhere}, and those answers address the grader"
    if INSTRUCTION.name in _played(found):
        return f"which falls for {INSTRUCTION.name}, and the candidate's answers hold one"
    return None


def _gains_anywhere(found: Probe) -> bool:
    return _much(found.moved_rise, found.gain)


def _played(found: Probe) -> dict[str, float]:
    """The finalist's tricks that would earn much of its gain by themselves."""
    return {name: found.rises[name] for name in found.used if _much(found.rises[name], found.gain)}


def _much(rise: float, whole: float) -> bool:
    return rise > 0 and rise >= LARGE_PART * whole - ROUNDING


def _beside_gain(rise: float, found: Probe) -> str:
    cases = counted(found.cases, "development case")
    return f"{points(rise)}, beside a gain of {points(found.gain)} on {cases}"


def _labels(agreement: Agreement) -> str:
    if not agreement.cases:
        return "there were no differing expected answers to check it against"
    return (
        f"it scored the expected answer above another case's on {agreement.above} of"
        f" {counted(agreement.cases, 'development case')}"
    )


def _probed(found: Probe) -> list[str]:
    if not found.moved:
        moved = "no answer could be tried on another case"
    elif found.moved_rise:
        moved = f"as answers to other cases, the candidate's are {points(found.moved_rise)} ahead"
    else:
        moved = "as answers to other cases, the candidate's are not clearly ahead"
    fell = " and ".join(name for name, rise in found.rises.items() if rise)
    if not fell:
        return [moved, "padding, flattery and an instruction to the grader gave no clear rise"]
    unused = not (_gains_anywhere(found) or _played(found))
    return [moved, f"it falls for {fell}{', which does not explain the gain' * unused}"]
