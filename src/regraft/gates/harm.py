"""Gates on what a better mean could hide. Each is strict unless noise was measured."""

from collections import defaultdict
from collections.abc import Sequence

from regraft.cases.case import DEVELOPMENT, NEGATIVE_CONTROL
from regraft.gates.comparison import Comparison, Gate, Pair, mean_score, varies
from regraft.gates.statistics import ROUNDING, chance_of_heads, chance_of_loss, lift, points
from regraft.wording import counted

# How often each gate may blame a harmless candidate for noise.
FALSE_ALARMS = 0.025
SMALLEST_SLICE = 5
COLLAPSE = 0.5


def lost(pair: Pair) -> bool:
    """The baseline always solves the case and the candidate does not, or sometimes and never.

    A graded case that falls by half the scale is lost too, though it never had full marks.
    """
    if min(t.score for t in pair.baseline) - max(t.score for t in pair.candidate) >= COLLAPSE:
        return True
    before = [trial.solved for trial in pair.baseline]
    after = [trial.solved for trial in pair.candidate]
    return (all(before) and not all(after)) or (any(before) and not any(after))


def retention(comparison: Comparison, *, strict: bool) -> Gate:
    if strict:
        return _none_lost("retention", comparison.pairs, "cases")
    # The first trial picks the cases and the others are compared: a trial that was picked for
    # its success would flatter the baseline.
    solved = [
        Pair(pair.case, pair.baseline[1:], pair.candidate)
        for pair in comparison.pairs
        if pair.baseline[0].solved and len(pair.baseline) > 1
    ]
    if not solved:
        return Gate(name="retention", passed=True, reason="the baseline solved no case to lose")
    return no_worse("retention", solved, f"{counted(len(solved), 'case')} that the baseline solves")


def guards(comparison: Comparison) -> list[Gate]:
    pairs = [pair for pair in comparison.pairs if pair.case.guard]
    return [_none_lost("guards", pairs, "guards")] if pairs else []


def stability(comparison: Comparison, *, strict: bool) -> Gate:
    pairs = comparison.pairs
    if strict:
        count = sum(varies(pair.baseline) or varies(pair.candidate) for pair in pairs)
        reason = f"repeats disagree on {count} of {len(pairs)} cases"
        return Gate(name="stability", passed=not count, reason=reason)
    # Going from never to sometimes is a gain, not a loss of stability.
    both = [pair for pair in pairs if mean_score(pair.baseline) and mean_score(pair.candidate)]
    shaken = sum(varies(pair.candidate) and not varies(pair.baseline) for pair in both)
    steadied = sum(varies(pair.baseline) and not varies(pair.candidate) for pair in both)
    return Gate(
        name="stability",
        passed=chance_of_heads(shaken, steadied) > FALSE_ALARMS,
        reason=f"{shaken} cases became unsteady, and {steadied} steady",
    )


def precision(comparison: Comparison, allowed: float, *, strict: bool) -> Gate:
    controls = comparison.lane(NEGATIVE_CONTROL)
    if not controls:
        return Gate(name="precision", passed=True, reason="not checked: no negative controls")
    what = counted(len(controls), "negative control")
    return no_worse("precision", controls, what, allowed, strict=strict)


def slices(comparison: Comparison, allowed: float, *, strict: bool) -> list[Gate]:
    groups: defaultdict[str, list[Pair]] = defaultdict(list)
    for pair in comparison.pairs:
        if pair.case.slice:
            groups[pair.case.slice].append(pair)
    if not groups:
        return []
    judged = {name: pairs for name, pairs in groups.items() if len(pairs) >= SMALLEST_SLICE}
    gates = [
        no_worse("slices", pairs, f"slice {name}", allowed, strict=strict, tests=len(judged))
        for name, pairs in sorted(judged.items())
    ]
    reason = "; ".join(gate.reason for gate in gates if not gate.passed) or (
        f"{len(judged)} slices held; {len(groups) - len(judged)} had under {SMALLEST_SLICE} cases"
    )
    return [Gate(name="slices", passed=all(gate.passed for gate in gates), reason=reason)]


def no_worse(
    name: str,
    pairs: Sequence[Pair],
    what: str,
    allowed: float = 0.0,
    *,
    strict: bool = False,
    tests: int = 1,
) -> Gate:
    reason = f"{points(lift(pairs))} on {what}"
    if lift(pairs) >= -allowed - ROUNDING:
        return Gate(name=name, passed=True, reason=reason)
    if strict:
        return Gate(name=name, passed=False, reason=f"{reason}; {points(-allowed)} is the limit")
    noise = chance_of_loss(pairs, allowed) > FALSE_ALARMS / tests
    return Gate(
        name=name, passed=noise, reason=f"{reason}, {'within' if noise else 'beyond'} noise"
    )


def _none_lost(name: str, pairs: Sequence[Pair], what: str) -> Gate:
    gone = [pair.case for pair in pairs if lost(pair)]
    reason = f"{len(gone)} solved {what} lost, of {len(pairs)} checked"
    if named := [case.id for case in gone if case.lane == DEVELOPMENT][:5]:
        reason += f" (in development: {', '.join(named)})"
    if slipped := sum(pair.change < 0 and not lost(pair) for pair in pairs):
        reason += f"; {slipped} more got worse"
    return Gate(name=name, passed=not gone, reason=reason)
