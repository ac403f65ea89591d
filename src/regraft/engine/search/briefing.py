"""Chooses the cases that a proposer is shown.

A case that was shown says nothing of whether later candidates work on new cases. So those already
shown are shown again, and new ones are spent sparingly.

The checking files of sealed cases. A check that can read them may print them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from regraft import canonical
from regraft.canonical import clip
from regraft.cases.case import DEVELOPMENT, NEGATIVE_CONTROL, Case
from regraft.engine.proposers import feedback
from regraft.engine.proposers.feedback import Attempt, Feedback, Lesson, Observation
from regraft.engine.search.track import Entry, Track, won_and_lost
from regraft.engine.trials import replay_feedback
from regraft.gates import expense
from regraft.wording import counted

FAILURES, SUCCESSES, LESSONS, ATTEMPTS = 8, 2, 5, 6
MOST_READ = 48
MOST_NEW_LATER = 3
SHOWN_SHARE = 1 / 3
LABEL_CHARACTERS, MOST_LABELS = 30, 100

_PARTICULARS = re.compile(r"\d+|'[^']*'|\"[^\"]*\"")


class SealedChecks:
    def __init__(self, cases: Sequence[Case]) -> None:
        tasks = [case.task for case in cases if case.task and case.lane != DEVELOPMENT]
        self._paths = {Path(task.origin, path) for task in tasks for path in task.checks}
        self._folders = {folder for path in self._paths for folder in path.parents}

    def in_reach_of(self, case: Case) -> bool:
        """Whether the case's `verify` is given any of them."""
        if not (task := case.task) or not task.verify:
            return False
        given = (Path(task.origin, path) for path in (*task.checks, *task.frozen))
        return any(
            path in self._folders or not self._paths.isdisjoint((path, *path.parents))
            for path in given
        )


def room(track: Track) -> int:
    """How many more cases may be shown without need."""
    cases = sum(case.lane != NEGATIVE_CONTROL for case in track.runner.run.cases)
    return int(SHOWN_SHARE * min(cases, 3 * len(track.cases))) - len(track.exposed)


def brief(
    track: Track, parent: Entry, turn: int, attempts: Sequence[Attempt]
) -> tuple[Feedback, list[int]]:
    """With the cases that it shows."""
    run, exposed, spare = track.runner.run, track.exposed, room(track)
    failing = sorted(parent.missed, key=lambda at: (at not in exposed, parent.means[at], at))
    worse = {at for at in failing if track.regressed(parent, at)}
    failing = sorted(failing, key=lambda at: at not in worse)[:MOST_READ]
    sealed = SealedChecks(run.cases)
    observed = {at: _observe(track, parent, at, sealed, at in worse) for at in failing}
    kinds = {at: _PARTICULARS.sub("_", _cause(one)) for at, one in observed.items()}
    in_turn = _in_turn(kinds, turn)
    in_turn.sort(key=lambda at: (not parent.trials[at][-1].crashed, at not in worse))

    old, new = ([at for at in in_turn if (at in exposed) == side] for side in (True, False))
    # With as many left unshown, a real fix can be told from a patch.
    wanted = min(FAILURES, (len(parent.missed) + 1) // 2)
    if not track.blind and run.has_held_out:
        wanted = FAILURES
    more = max(wanted - len(old), len(new) > len(old), bool(worse.intersection(new)))
    more = min(more, spare, MOST_NEW_LATER if track.blind and track.seen else FAILURES)
    new = new[: max(more, not old)]
    shown = [at for at in in_turn if at in {*new, *old[: FAILURES - len(new)]}]

    passing = [at for at in parent.trials if at not in parent.missed]
    fresh = SUCCESSES if not shown or spare - len(new) > FAILURES else 0
    fresh = max(0, fresh - sum(at in exposed for at in passing))
    passing = [at for at in passing if at in exposed] + [at for at in passing if at not in exposed][
        :fresh
    ]
    passing = _rotated(passing, turn * SUCCESSES)[:SUCCESSES]

    counts, examples = Counter(kinds.values()), {kinds[at]: at for at in reversed(shown)}
    told = Feedback(
        objective=_objective(track, parent),
        score=parent.score,
        failures=tuple(replace(observed[at], again=at in track.seen) for at in shown),
        successes=tuple(_observe(track, parent, at, sealed, False) for at in passing),
        lessons=tuple(
            Lesson(_cause(observed[examples[kind]]), count)
            for kind, count in counts.most_common()
            if kind and kind in examples and count > 1
        )[:LESSONS],
        attempts=tuple(attempts[-ATTEMPTS:]),
        standing=_standing(track, parent, len(shown)),
    )
    return told, [*shown, *passing]


def attempt(entry: Entry, parent: Entry, change: str, kept: bool | None) -> Attempt:
    moves = entry.beside(parent)
    won, lost = won_and_lost(moves)
    result = f"scored {entry.score:.0%} on {counted(len(entry.trials), 'case')}"
    if moves:
        result += f"; of the {len(moves)} that its parent also met, it won {won} and lost {lost}"
    if entry.crash:
        result = "it crashed"
    if kept is not None:
        result += f". The files above are {'' if kept else 'not '}built on it"
    return Attempt(change, f"{result}.", entry.score, won, lost)


def _observe(
    track: Track, entry: Entry, at: int, sealed: SealedChecks, regressed: bool
) -> Observation:
    case, trial = track.cases[at], min(reversed(entry.trials[at]), key=lambda trial: trial.score)
    output, note = track.runner.store.trials.texts(trial.id)
    if sealed.in_reach_of(case):
        note = replay_feedback.without_check_output(note)
    return feedback.observe(case, output, trial.score, note, regressed)


def _in_turn(kinds: dict[int, str], turn: int) -> list[int]:
    """One of each kind of failure in turn, the commonest first, so that a few show them all."""
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for at, kind in kinds.items():
        groups[kind].append(at)
    ranked = [_rotated(group, turn) for group in sorted(groups.values(), key=len, reverse=True)]
    order = [at for row in zip_longest(*ranked) for at in row if at is not None]
    return _rotated(order, turn * FAILURES) if len(ranked) > FAILURES else order


def _rotated(cases: list[int], by: int) -> list[int]:
    start = by % (len(cases) or 1)
    return cases[start:] + cases[:start]


def _cause(one: Observation) -> str:
    if one.feedback.strip():
        return clip(one.feedback.strip().splitlines()[-1], 200)
    expected = "" if one.expected is None else canonical.as_text(one.expected)
    return (
        f"the answer should have been {expected}" if 0 < len(expected) <= LABEL_CHARACTERS else ""
    )


def _objective(track: Track, parent: Entry) -> str:
    plan = track.runner.run.plan
    if plan.goal == "score":
        return plan.objective
    now = expense.amount(plan.goal, expense.means(track.amounts(parent))[1])
    return (
        f"{plan.objective}\nThe goal is to take less: it now takes {now}. Cut what it does not"
        f" need. Its score may fall by at most {100 * plan.allowed_loss:g} points."
    ).strip()


def _standing(track: Track, parent: Entry, shown: int) -> str:
    return (
        f"It scores {parent.score:.0%} on the {counted(len(parent.trials), 'case')} that it has"
        f" met, of {len(track.cases)}. It falls short on {len(parent.missed)}, of which you see"
        f" {shown}. A change is judged on cases that you do not see.{_labels(track)}"
    )


def _labels(track: Track) -> str:
    """Answers that many cases share are the task's, and give no case away."""
    answers = Counter(canonical.as_text(c.expected) for c in track.cases if c.expected is not None)
    labels = {text: n for text, n in answers.items() if n > 1 and len(text) <= LABEL_CHARACTERS}
    if len(labels) > MOST_LABELS or 3 * sum(labels.values()) < 2 * len(track.cases):
        return ""
    listed = ", ".join(f"{text} ({n})" for text, n in Counter(labels).most_common())
    return f" The expected answers that recur, with their counts: {listed}."
