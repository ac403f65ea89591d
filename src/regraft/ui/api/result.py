"""The result that `regraft.evolve` returns."""

from dataclasses import asdict, dataclass

from regraft import masking
from regraft.engine.outcome import Outcome
from regraft.files import Tree, as_texts
from regraft.gates.comparison import Gate


@dataclass(frozen=True)
class Best:
    """The best candidate, proven or not."""

    files: dict[str, str]
    version: str
    evidence: str | None
    # On held-out cases, as fractions. None if it never got that far.
    effect: float | None
    interval: tuple[float, float] | None
    cases_needed: int | None
    gates: tuple[Gate, ...]


@dataclass(frozen=True)
class Recommended:
    """The version to use in place of the baseline."""

    files: dict[str, str]
    version: str
    evidence: str  # `likely`, `measured` or `proven`
    chance: float | None  # that it meets the goal on new cases
    effect: float | None  # the gain to expect there, as a fraction


@dataclass(frozen=True)
class Candidate:
    """One candidate's result in the search."""

    version: str
    score: float  # on the development cases that it was run on
    cases: int
    gain: float  # over the baseline, allowing for which cases those were
    taken: float | None = None  # its cost, time or other amount that the goal is to reduce


@dataclass(frozen=True)
class Result:
    """The result of `regraft.evolve`. docs/python.md describes each field."""

    files: dict[str, str]  # the promoted version's, else the baseline's
    promoted: bool
    best: Best | None  # None if no candidate was tried
    outcome: str
    reason: str
    trials: int
    spend: dict[str, float | None]
    warnings: tuple[str, ...]
    recommended: Recommended | None
    baseline_score: float | None
    candidates: tuple[Candidate, ...]


def unmasked(tree: Tree, originals: Tree) -> Tree:
    """Returns the files with their masked secrets restored from the caller's originals."""
    return {
        path: (masking.restored(file, [originals[path]]) if path in originals else None) or file
        for path, file in tree.items()
    }


def result_of(outcome: Outcome, originals: Tree, notices: tuple[str, ...]) -> Result:
    """Converts the engine's outcome. Masked secrets and withheld files are put back."""
    withheld = {
        path: file for path, file in originals.items() if path not in outcome.baseline.files
    }

    def whole(tree: Tree) -> dict[str, str]:
        return as_texts({**unmasked(tree, originals), **withheld})

    verdict, best = outcome.verdict, None
    if outcome.candidate:
        estimate = verdict.estimate if verdict else None
        best = Best(
            files=whole(outcome.candidate.files),
            version=outcome.candidate.id,
            evidence=outcome.evidence,
            effect=estimate.effect if estimate else None,
            interval=estimate.interval if estimate else None,
            cases_needed=verdict.cases_needed if verdict else None,
            gates=outcome.gates,
        )
    promoted, recommended = outcome.name == "promoted", outcome.recommended
    return Result(
        files=dict(best.files) if best and promoted else whole(outcome.baseline.files),
        promoted=promoted,
        best=best,
        outcome=outcome.name,
        reason=outcome.reason,
        trials=outcome.trials,
        spend=outcome.spend.shown(),
        warnings=tuple(dict.fromkeys((*notices, *outcome.warnings))),
        recommended=Recommended(dict(best.files), **asdict(recommended))
        if best and recommended
        else None,
        baseline_score=outcome.baseline_score,
        candidates=tuple(Candidate(**one) for one in outcome.candidates),
    )
