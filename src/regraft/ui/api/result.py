"""The result that `regraft.evolve` returns. Its scores are in the caller's own units."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from regraft import masking
from regraft.cases.case import HELD_OUT
from regraft.engine.outcome import Outcome
from regraft.engine.run import Run
from regraft.engine.trials.caller import raising_warnings
from regraft.engine.trials.raw_scores import RawScores, shown
from regraft.engine.trials.runner import SEARCH, VERDICT
from regraft.engine.trials.time_limit import TimeLimit
from regraft.files import Tree, as_texts, diff
from regraft.gates.comparison import LIKELY, Gate, Pair
from regraft.gates.statistics import lift
from regraft.store.store import Store
from regraft.trial import Trial
from regraft.ui.api.texts import Seed
from regraft.wording import counted, precise, safe

DIFF_LINES = 60


@dataclass(frozen=True)
class Best:
    """The best candidate, proven or not."""

    files: dict[str, str]
    version: str
    evidence: str | None
    # The gain on held-out cases. None if it never got that far.
    effect: float | None
    interval: tuple[float, float] | None  # None too where the scale is not linear
    cases_needed: int | None
    gates: tuple[Gate, ...]
    text: str | None = None  # if the call was given a string


@dataclass(frozen=True)
class Recommended:
    """The version to use in place of the baseline."""

    files: dict[str, str]
    version: str
    evidence: str  # `likely`, `measured` or `proven`
    chance: float | None  # that it meets the goal on new cases
    effect: float | None  # the gain to expect there
    text: str | None = None


@dataclass(frozen=True)
class Candidate:
    """One candidate's result in the search."""

    version: str
    score: float  # on the development cases that it was run on
    cases: int
    gain: float  # over the baseline, allowing for which cases those were
    taken: float | None = None  # its cost, time or other amount that the goal is to reduce


@dataclass(frozen=True)
class Means:
    """The mean scores of the baseline and the best candidate, on the same cases."""

    baseline: float
    candidate: float
    cases: int
    held_out: bool
    repeats: int | None = None  # on one problem, the fresh trials of each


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
    text: str | None = None
    means: Means | None = None
    scale: str | None = None  # how scores were mapped to [0, 1], if they were
    tried: int = 0  # the candidates that were run, with every merge and those that got no score
    diff: str = field(default="", repr=False)  # from the baseline to `best`

    @property
    def best_candidate(self) -> Any:
        """What to use, in the form that was given: the recommended version, else the baseline."""
        chosen = self.recommended or self
        return dict(chosen.files) if chosen.text is None else chosen.text

    @property
    def evidence(self) -> str | None:
        """What stands behind `best_candidate`. None means that it is the baseline."""
        return self.recommended.evidence if self.recommended else None

    def summary(self, skipping: Collection[str] = ()) -> Iterator[str]:
        """Yields lines that say what to use and why, and the warnings not in `skipping`."""
        advice = f"Use the new version ({self.evidence})" if self.evidence else "Keep the original"
        yield f"{advice}: {self.reason}."
        if self.means and self.means.repeats:
            before, after = self.means.baseline, self.means.candidate
            scores = f"{precise(before, after)} to {precise(after, before)}"
            yield f"The best candidate takes the score from {scores}, in fresh trials of both."
        elif means := self.means:
            cases = counted(means.cases, "held-out case" if means.held_out else "development case")
            scores = f"{shown(means.baseline)} to {shown(means.candidate)}"
            yield f"The best candidate takes the mean score from {scores}, on {cases}."
        elif self.baseline_score is not None:
            yield f"The original scores {shown(self.baseline_score)} in the search."
        if self.scale and self.best:
            yield f"Versions were compared on a scale that is {self.scale}."
        tried = counted(max(self.tried, len(self.candidates)), "candidate")
        if self.candidates and self.tried > len(self.candidates):
            tried += f", of which `candidates` lists {len(self.candidates):,},"
        yield f"The run tried {tried} in {counted(self.trials, 'trial')}."
        yield from (f"Warning: {text}" for text in self.warnings if text not in skipping)

    def __str__(self) -> str:
        lines = self.diff.splitlines() if self.recommended else []
        if left := len(lines[DIFF_LINES:]):
            lines[DIFF_LINES:] = [f"[{left:,} more lines in result.diff]"]
        return safe("\n".join([*self.summary(), *lines]))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Shows the summary where a notebook's cell ends in the result."""
        printer.text(str(self))


def unmasked(tree: Tree, originals: Tree) -> Tree:
    """Returns the files with their masked secrets restored from the caller's originals."""
    return {
        path: (masking.restored(file, [originals[path]]) if path in originals else None) or file
        for path, file in tree.items()
    }


class _Scores:
    """A finished run's figures, in the caller's units."""

    def __init__(self, store: Store, run: Run, outcome: Outcome) -> None:
        self._store, self._run, self._outcome = store, run, outcome
        self.raw = RawScores(store, run.id)
        self.raw.load()
        self._is_linear = self.raw.scale.bounded and not self.raw.clipped
        # On one problem, the outcome's figures are in the caller's units already.
        self._is_scaled = self.raw.differ and not run.plan.is_one_problem
        finalist = (outcome.candidate or outcome.baseline).id
        judged = self._pairs(finalist, VERDICT) if outcome.candidate else []
        self._held_out = [pair for pair in judged if pair.case.lane == HELD_OUT]
        self._compared = self._held_out or self._pairs(finalist, SEARCH)

    def means(self) -> Means | None:
        if self._run.plan.is_one_problem:
            found = self._outcome.verdict.remeasured if self._outcome.verdict else None
            return (
                Means(found.baseline, found.candidate, 1, False, found.repeats) if found else None
            )
        if not self._outcome.candidate or not self._compared:
            return None
        before, after = [p.baseline for p in self._compared], [p.candidate for p in self._compared]
        floor = self.raw.worst([*before, *after])
        means = self.raw.mean(before, floor), self.raw.mean(after, floor)
        return Means(*means, len(self._compared), bool(self._held_out))

    def baseline_score(self) -> float | None:
        score, trials = self._outcome.baseline_score, self._trials(self._run.baseline, SEARCH)
        return self.raw.mean(trials.values()) if self._is_scaled and trials else score

    def candidate(self, listed: dict[str, Any]) -> Candidate:
        one = Candidate(**{key: value for key, value in listed.items() if key != "trials"})
        if not self._is_scaled:
            return one
        score = self.raw.mean(self._trials(one.version, SEARCH).values())
        gain = one.gain * self.raw.scale.span
        if not self._is_linear:
            gain = self.raw.gain(self._pairs(one.version, SEARCH))
        return replace(one, score=score, gain=gain)

    def effect(self, mapped: float | None) -> float | None:
        """Converts a gain of the finalist.

        Unless the scale is linear, that is the raw gain measured, discounted as `mapped` was.
        """
        if self._run.plan.is_one_problem:
            return mapped
        if mapped is None or self._is_linear:
            return mapped and mapped * self.raw.scale.span
        measured = lift(self._compared) if self._compared else 0
        return self.raw.gain(self._compared) * (min(1, mapped / measured) if measured > 0 else 1)

    def interval(self, mapped: tuple[float, float]) -> tuple[float, float] | None:
        span = self.raw.scale.span
        return (mapped[0] * span, mapped[1] * span) if self._is_linear else None

    def warnings(self) -> list[str]:
        if self._run.plan.is_one_problem or not (clipped := self.raw.clipped):
            return []
        scale = self.raw.scale
        low, high = sorted((scale.worst, scale.best))
        furthest = max(clipped, key=lambda value: max(low - value, value - high))
        return [
            f"The scale was fixed at {shown(low)} to {shown(high)}, and the search and its test"
            f" clipped {counted(len(clipped), 'score')} beyond that, such as {shown(furthest)}. For"
            " those to count in full, pass score_range=(lowest, highest), with math.inf for no"
            " limit."
        ]

    def _trials(self, version: str, purpose: str) -> dict[str, list[Trial]]:
        return self._store.trials.scored([self._run.id], purpose, version, self._run.grader_id)

    def _pairs(self, version: str, purpose: str) -> list[Pair]:
        before, after = self._trials(self._run.baseline, purpose), self._trials(version, purpose)
        cases = (c for c in self._run.cases if c.digest in before and c.digest in after)
        return [Pair(case, before[case.digest], after[case.digest]) for case in cases]


def _ending(outcome: Outcome, raw: RawScores, time: TimeLimit) -> tuple[str, str]:
    """Returns the outcome's name and reason, in the terms of the Python call."""
    name, reason = str(outcome.name), outcome.reason
    if name == "budget_exhausted" and time.was_binding:
        what = "show that the best candidate is a gain" if outcome.candidate else "try a candidate"
        return "inconclusive", f"max_seconds left too little time to {what}; raise it"
    if outcome.choice.perfect and not outcome.candidate and not raw.differ:
        reason += ". If a score can be above 1, pass score_range=(0, math.inf)"
    if raw.differ:
        recommended = outcome.recommended
        if recommended and recommended.evidence == LIKELY:
            reason = reason.partition(". Allowing for luck")[0]
        reason = reason.replace(" points", " points of the scaled score")
    return name, reason


def result_of(
    store: Store, outcome: Outcome, seed: Seed, notices: Sequence[str], time: TimeLimit
) -> Result:
    """Converts the engine's outcome. Masked secrets and withheld files are put back."""
    run, baseline = Run.load(store, outcome.run), outcome.baseline.files
    scores = _Scores(store, run, outcome)
    withheld = {path: file for path, file in seed.files.items() if path not in baseline}

    def whole(tree: Tree) -> tuple[dict[str, str], str | None]:
        texts = as_texts({**unmasked(tree, seed.files), **withheld})
        return (texts, seed.for_caller(texts)) if seed.text_path else (seed.for_caller(texts), None)

    verdict, best, recommended = outcome.verdict, None, None
    if outcome.candidate:
        estimate = verdict.estimate if verdict else None
        files, text = whole(outcome.candidate.files)
        best = Best(
            files=files,
            version=outcome.candidate.id,
            evidence=outcome.evidence,
            effect=scores.effect(estimate.effect) if estimate else None,
            interval=scores.interval(estimate.interval) if estimate else None,
            cases_needed=verdict.cases_needed if verdict else None,
            gates=outcome.gates,
            text=text,
        )
        if verdict and (found := verdict.remeasured):
            best = replace(best, effect=found.gain, interval=found.interval)
        if one := outcome.recommended:
            effect = scores.effect(one.effect)
            recommended = Recommended(
                dict(files), one.version, one.evidence, one.chance, effect, text
            )
    promoted = outcome.name == "promoted"
    files, text = whole(outcome.candidate.files if outcome.candidate and promoted else baseline)
    name, reason = _ending(outcome, scores.raw, time)
    warnings = (*notices, *outcome.warnings, *raising_warnings(store, run), *scores.warnings())
    return Result(
        files=files,
        promoted=promoted,
        best=best,
        outcome=name,
        reason=reason,
        trials=outcome.trials,
        spend=outcome.spend.shown(),
        warnings=tuple(dict.fromkeys(warnings)),
        recommended=recommended,
        baseline_score=scores.baseline_score(),
        candidates=tuple(map(scores.candidate, outcome.candidates)),
        text=text,
        means=scores.means(),
        tried=outcome.choice.tried,
        scale=str(scores.raw.scale) if scores.raw.differ and not run.plan.is_one_problem else None,
        diff=diff(baseline, outcome.candidate.files) if outcome.candidate else "",
    )
