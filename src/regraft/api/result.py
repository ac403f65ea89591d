"""What `regraft.evolve` returns."""

from dataclasses import dataclass

from regraft import masking
from regraft.files import Tree
from regraft.gates.comparison import Gate
from regraft.search.outcome import Outcome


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
class Result:
    files: dict[str, str]  # the promoted version's, else the baseline's
    promoted: bool
    best: Best | None  # None if no candidate was tried
    outcome: str
    reason: str
    trials: int
    spend: dict[str, float | None]
    warnings: tuple[str, ...]


def as_texts(tree: Tree) -> dict[str, str]:
    """Bytes that are not UTF-8 survive the round trip as escapes."""
    return {path: file.data.decode(errors="surrogateescape") for path, file in tree.items()}


def unmasked(tree: Tree, real: Tree) -> Tree:
    """With the secrets that the caller's `real` files have."""
    return {
        path: (masking.restored(file, [real[path]]) if path in real else None) or file
        for path, file in tree.items()
    }


def result_of(outcome: Outcome, real: Tree, notices: tuple[str, ...]) -> Result:
    withheld = {path: file for path, file in real.items() if path not in outcome.baseline.files}

    def whole(tree: Tree) -> dict[str, str]:
        return as_texts({**unmasked(tree, real), **withheld})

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
    promoted = outcome.name == "promoted"
    return Result(
        files=dict(best.files) if best and promoted else whole(outcome.baseline.files),
        promoted=promoted,
        best=best,
        outcome=outcome.name,
        reason=outcome.reason,
        trials=outcome.trials,
        spend=outcome.spend.shown(),
        warnings=tuple(dict.fromkeys((*notices, *outcome.warnings))),
    )
