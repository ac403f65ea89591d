"""Gates on what a better mean could hide. Each is strict unless noise was measured.

Gates on whether the trials are the ones that the verdict claims to rest on.
"""

from collections import defaultdict
from collections.abc import Sequence

from regraft.cases.case import DEVELOPMENT, NEGATIVE_CONTROL
from regraft.gates import paired
from regraft.gates.comparison import Comparison, Gate, Pair, mean_score, varies
from regraft.gates.statistics import ROUNDING, Scores, chance_of_heads, chance_of_loss, lift, points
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


def controls(comparison: Comparison) -> Gate | None:
    """Fails if negative controls fall beyond chance, or by over half. A missing trial scores 0.

    Unlike `precision`, it needs no knowledge of the target's noise, which a result file may lack.
    """
    if not (pairs := comparison.lane(NEGATIVE_CONTROL)):
        return None
    before, after = Scores(pairs).lowest
    fell = paired.chance_of_no_gain(paired.rounded(before - after)) <= paired.LEVEL
    what = counted(len(pairs), "negative control")
    return Gate(
        name="controls",
        passed=not (fell or after.sum() < before.sum() / 2),
        reason=f"{before.mean():.1%} to {after.mean():.1%} on {what}",
    )


def slices(
    comparison: Comparison,
    allowed: float,
    *,
    strict: bool,
    smallest: int = SMALLEST_SLICE,
    unlabelled: bool = False,
) -> list[Gate]:
    """One gate, or none if no case has a slice. With `unlabelled`, the other cases form one too."""
    groups: defaultdict[str | None, list[Pair]] = defaultdict(list)
    for pair in comparison.pairs:
        if pair.case.slice or unlabelled:
            groups[pair.case.slice].append(pair)
    if not any(groups):
        return []
    judged = {name: pairs for name, pairs in groups.items() if len(pairs) >= smallest}
    fallen = sorted(
        (lift(pairs), name or "(none)")
        for name, pairs in judged.items()
        if not no_worse("slices", pairs, "", allowed, strict=strict, tests=len(judged)).passed
    )
    if not fallen:
        small = f"{len(groups) - len(judged)} had under {smallest} cases"
        return [Gate(name="slices", passed=True, reason=f"{len(judged)} slices held; {small}")]
    worst = ", ".join(f"{points(gain)} on {name[:60]}" for gain, name in fallen[:5])
    limit = f"{points(-allowed)} is the limit" if strict else "that is beyond noise"
    reason = f"{len(fallen)} of {len(judged)} slices fell: {worst}; {limit}"
    return [Gate(name="slices", passed=False, reason=reason)]


def no_worse(
    name: str,
    pairs: Sequence[Pair],
    what: str,
    allowed: float = 0.0,
    *,
    strict: bool = False,
    tests: int = 1,
) -> Gate:
    gain = lift(pairs)
    reason = f"{points(gain)} on {what}"
    if gain >= -allowed - ROUNDING:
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


def integrity(comparison: Comparison) -> list[Gate]:
    pairs = comparison.pairs
    before = [trial for pair in pairs for trial in pair.baseline]
    after = [trial for pair in pairs for trial in pair.candidate]
    strays = sum(trial.version != comparison.baseline for trial in before) + sum(
        trial.version != comparison.candidate for trial in after
    )
    short = sum(min(len(p.baseline), len(p.candidate)) < comparison.repeats for p in pairs)
    regraded = sum(trial.grader != comparison.grader for trial in before + after)
    recorded = len({trial.id for trial in before + after})
    crashes = sum(trial.crashed for trial in after)
    distinct = comparison.baseline != comparison.candidate
    return [
        _none("identity", strays, "trials ran another version", "every trial ran its own version"),
        Gate(
            name="artifact",
            passed=distinct,
            reason=f"the candidate {'differs from' if distinct else 'is'} the baseline",
        ),
        _none(
            "execution",
            short,
            "cases lack trials",
            "every trial finished"
            + (
                f"; the candidate crashed or hit a limit in {crashes}, scoring 0" if crashes else ""
            ),
        ),
        _none("evaluator", regraded, "trials had another grader", "one grader scored every trial"),
        Gate(
            name="evidence",
            passed=0 < recorded == len(before) + len(after),
            reason=f"{recorded} distinct trials are on record, of {len(before) + len(after)} used",
        ),
    ]


def _none(name: str, count: int, problem: str, fine: str) -> Gate:
    return Gate(name=name, passed=not count, reason=f"{count} {problem}" if count else fine)
