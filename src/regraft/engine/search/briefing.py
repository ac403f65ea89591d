"""Builds a proposer's feedback, and chooses the cases that it shows.

A case that a proposer has seen is no evidence that later candidates work on new cases. So cases
that were shown before are shown again, and new ones are added sparingly.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path

from regraft import canonical
from regraft.canonical import clip
from regraft.cases.case import DEVELOPMENT, NEGATIVE_CONTROL, Case, Task
from regraft.engine.proposers import feedback
from regraft.engine.proposers.feedback import FailureGroup, Feedback, ObservedTrial, TriedEdit
from regraft.engine.search.scoreboard import Arm, Scoreboard, won_and_lost
from regraft.engine.trials import raw_scores, replay_feedback, trace_text
from regraft.gates import expense
from regraft.wording import counted

# The most of each that one proposal is shown.
FAILURES, SUCCESSES, LESSONS, ATTEMPTS = 8, 2, 5, 6
MOST_READ = 48  # failures, from which those are chosen
MOST_NEW_LATER = 3  # failures that no proposer has seen, for each proposal after the first
SHOWN_SHARE = 1 / 3  # of all cases, over the whole search
LABEL_CHARACTERS, MOST_LABELS = 30, 100

# Numbers and quotations, which differ between failures of one kind.
_PARTICULARS = re.compile(r"\d+|'[^']*'|\"[^\"]*\"")


@dataclass(frozen=True, slots=True)
class RawScoreTrial(ObservedTrial):
    """An `ObservedTrial` whose score is in the user's own units, and so is no percentage."""

    def render(self, each: int) -> str:
        lines = [f"{name}: {clip(text, each)}" for name, text in self.fields.items()]
        return "\n".join([*lines, f"Score: {raw_scores.shown(self.score)}"])


class SealedChecks:
    """The files that check cases outside the development lane.

    A development case's check that can read them may print them, so its output is withheld. So
    is what an agent read and said, if it could read them too.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        tasks = [case.task for case in cases if case.task and case.lane != DEVELOPMENT]
        self._paths = {Path(task.origin, path) for task in tasks for path in task.checks}
        self._folders = {folder for path in self._paths for folder in path.parents}

    def in_reach_of(self, case: Case) -> bool:
        """Returns whether the case's `verify` command is given any of these files."""
        task = case.task
        return bool(task and task.verify and self._overlap(task, (*task.checks, *task.frozen)))

    def screened(self, case: Case, note: str) -> str:
        """Returns a trial's feedback without anything that could quote these files."""
        if self.in_reach_of(case):
            note = replay_feedback.without_check_output(note)
        # Other cases' checks are hidden from an agent, unless its own case freezes them.
        if case.task and self._overlap(case.task, case.task.frozen):
            note = trace_text.calls_only(note)
        return note

    def _overlap(self, task: Task, paths: Sequence[str]) -> bool:
        given = (Path(task.origin, path) for path in paths)
        return any(
            path in self._folders or not self._paths.isdisjoint((path, *path.parents))
            for path in given
        )


def room(board: Scoreboard) -> int:
    """Returns how many more cases may be shown.

    Beyond that, a new one is shown only if there is no other.
    """
    cases = sum(case.lane != NEGATIVE_CONTROL for case in board.runner.run.cases)
    return int(SHOWN_SHARE * min(cases, 3 * len(board.cases))) - len(board.exposed)


def brief(
    board: Scoreboard, parent: Arm, turn: int, attempts: Sequence[TriedEdit]
) -> tuple[Feedback, list[int]]:
    """Returns the feedback on `parent`, and the cases that it shows. `turn` rotates the choice."""
    run, exposed, spare = board.runner.run, board.exposed, room(board)
    failed = _failed(board, parent)
    failing = sorted(failed, key=lambda at: (at not in exposed, parent.means[at], at))
    worse = {at for at in failing if board.regressed(parent, at)}
    failing = sorted(failing, key=lambda at: at not in worse)[:MOST_READ]
    sealed = SealedChecks(run.cases)
    observed = {at: _observe(board, parent, at, sealed, at in worse) for at in failing}
    kinds = {at: _kind(one) for at, one in observed.items()}
    in_turn = _in_turn(kinds, turn)
    in_turn.sort(key=lambda at: (not parent.trials[at][-1].crashed, at not in worse))

    old = [at for at in in_turn if at in exposed]
    new = [at for at in in_turn if at not in exposed]
    # Half of the failures stay unseen, so that a real fix can be distinguished from a patch.
    wanted = min(FAILURES, (len(failed) + 1) // 2)
    if not board.ranks_on_unseen and run.has_held_out:
        wanted = FAILURES
    more = max(wanted - len(old), len(new) > len(old), bool(worse.intersection(new)))
    more = min(more, spare, MOST_NEW_LATER if board.ranks_on_unseen and board.seen else FAILURES)
    new = new[: max(more, not old)]
    shown = [at for at in in_turn if at in {*new, *old[: FAILURES - len(new)]}]

    passing = [at for at in parent.trials if at not in failed]
    fresh = SUCCESSES if not shown or spare - len(new) > FAILURES else 0
    fresh = max(0, fresh - sum(at in exposed for at in passing))
    unseen = [at for at in passing if at not in exposed]
    passing = [at for at in passing if at in exposed] + unseen[:fresh]
    passing = _rotated(passing, turn * SUCCESSES)[:SUCCESSES]

    counts, examples = Counter(kinds.values()), {kinds[at]: at for at in reversed(shown)}
    result = Feedback(
        objective=_objective(board, parent),
        score=_mean(board, parent),
        failures=tuple(replace(observed[at], again=at in board.seen) for at in shown),
        successes=tuple(_observe(board, parent, at, sealed, False) for at in passing),
        lessons=tuple(
            FailureGroup(_cause(observed[examples[kind]]), count)
            for kind, count in counts.most_common()
            if kind and kind in examples and count > 1
        )[:LESSONS],
        attempts=tuple(attempts[-ATTEMPTS:]),
        summary=_summary(board, parent, len(shown)),
    )
    return result, [*shown, *passing]


def _failed(board: Scoreboard, arm: Arm) -> set[int]:
    """Returns the cases to show as failures.

    On a scale where no score is perfect, those at the arm's best score are spared if others exist.
    """
    scale = board.runner.raw.scale
    if scale.bounded or scale.perfect is not None:
        return arm.failed
    best = max(arm.means.values(), default=1)
    return {at for at in arm.failed if arm.means[at] < best} or arm.failed


def attempt(board: Scoreboard, arm: Arm, parent: Arm, change: str, kept: bool | None) -> TriedEdit:
    """Describes an edit and its result for a proposer. `kept` is whether the files contain it."""
    changes = arm.differences(parent)
    won, lost = won_and_lost(changes)
    result = f"scored {board.describe(arm)} on {counted(len(arm.trials), 'case')}"
    if changes:
        result += f"; of the {len(changes)} that its parent also met, it won {won} and lost {lost}"
    if arm.always_crashes:
        result = "it crashed"
    if kept is not None:
        result += f". The files above are {'' if kept else 'not '}built on it"
    return TriedEdit(change, f"{result}.", _mean(board, arm), won, lost)


def _mean(board: Scoreboard, arm: Arm) -> float:
    raw = board.runner.raw
    return raw.mean(arm.trials.values()) if raw.differ else arm.score


def _observe(
    board: Scoreboard, arm: Arm, at: int, sealed: SealedChecks, regressed: bool
) -> ObservedTrial:
    case, trial = board.cases[at], min(reversed(arm.trials[at]), key=lambda trial: trial.score)
    output, note = board.runner.store.trials.texts(trial.id)
    note = sealed.screened(case, note)
    if board.runner.run.plan.target.has_replays:  # so that the answer cannot pass for our note
        output = trace_text.quoted(output)
    observed, raw = feedback.observe(case, output, trial.score, note, regressed), board.runner.raw
    if not raw.differ:
        return observed
    return replace(RawScoreTrial(**asdict(observed)), score=raw.of(trial))


def _in_turn(kinds: dict[int, str], turn: int) -> list[int]:
    """Orders failures by taking one of each kind in turn, so that a few show every kind."""
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for at, kind in kinds.items():
        groups[kind].append(at)
    ranked = [_rotated(group, turn) for group in sorted(groups.values(), key=len, reverse=True)]
    order = [at for row in zip_longest(*ranked) for at in row if at is not None]
    return _rotated(order, turn * FAILURES) if len(ranked) > FAILURES else order


def _rotated(cases: list[int], by: int) -> list[int]:
    start = by % (len(cases) or 1)
    return cases[start:] + cases[:start]


def _kind(one: ObservedTrial) -> str:
    """Returns what similar failures share. An expected answer is shared whole or not at all."""
    return _PARTICULARS.sub("_", _cause(one)) if one.feedback.strip() else _cause(one)


def _cause(one: ObservedTrial) -> str:
    if one.feedback.strip():
        return clip(one.feedback.strip().splitlines()[-1].removeprefix(trace_text.BAR), 200)
    expected = "" if one.expected is None else canonical.as_text(one.expected)
    return (
        f"the answer should have been {expected}" if 0 < len(expected) <= LABEL_CHARACTERS else ""
    )


def _objective(board: Scoreboard, parent: Arm) -> str:
    plan = board.runner.run.plan
    if plan.goal == "score":
        return plan.objective
    now = expense.amount(plan.goal, expense.means(board.amounts(parent))[1])
    return (
        f"{plan.objective}\nThe goal is to take less: it now takes {now}. Cut what it does not"
        f" need. Its score may fall by at most {100 * plan.allowed_loss:g} points."
    ).strip()


def _summary(board: Scoreboard, parent: Arm, shown: int) -> str:
    raw = board.runner.raw
    failures = f"It falls short on {len(parent.failed)}, of which you see {shown}."
    if not raw.scale.bounded:
        failures = f"You see {shown} on which it might do better."
    if raw.differ:
        failures = f"{'Higher' if raw.scale.sign > 0 else 'Lower'} scores are better. {failures}"
    return (
        f"It scores {board.describe(parent)} on the {counted(len(parent.trials), 'case')} that it"
        f" has met, of {len(board.cases)}. {failures} A change is judged on cases that you do not"
        f" see.{_labels(board)}"
    )


def _labels(board: Scoreboard) -> str:
    """Lists the answers that many cases share. Those belong to the task, and reveal no case."""
    answers = Counter(canonical.as_text(c.expected) for c in board.cases if c.expected is not None)
    labels = {text: n for text, n in answers.items() if n > 1 and len(text) <= LABEL_CHARACTERS}
    if len(labels) > MOST_LABELS or 3 * sum(labels.values()) < 2 * len(board.cases):
        return ""
    listed = ", ".join(f"{text} ({n})" for text, n in Counter(labels).most_common())
    return f" The expected answers that recur, with their counts: {listed}."
