"""From a recurring failure to a local branch. Killed at any point, the same call goes on."""

import uuid
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from regraft import files as trees
from regraft.config.repair_form import Service
from regraft.errors import BudgetExhausted
from regraft.files import File, Tree
from regraft.gates.comparison import Gate
from regraft.models import providers
from regraft.repair import commits, judging, reproducing
from regraft.repair.attempt import (
    BEGAN,
    Attempt,
    Ended,
    FailureGroup,
    Result,
    models_of,
    open_attempt,
)
from regraft.repair.evidence import evidence, title
from regraft.repair.judging import Tests
from regraft.repair.reproducing import FAILING, FROZEN, PASSING
from regraft.repair.sources import BRIEF, USUAL, Sources
from regraft.search.runs import Watcher
from regraft.store.store import Store
from regraft.trials.run import check_price

ENDED = "mend.ended"
# What a failed gate means for a repair. The first that applies is the reason.
MEANINGS = {
    "stability": "the tests do not give the same result twice",
    "development_lift": "no change both passed the frozen test and kept the suite",
    "held_out_lift": "the change fails the hidden test of the fault",
    "precision": "the change breaks a hidden test that the base got right",
}


def make_repair(
    store: Store, service: Service, repair: str, failure: FailureGroup, base: str, watcher: Watcher
) -> Result:
    """This sends source to models, so the caller must have consent.

    A repair that has begun stays on the first base on which its suite ran, whatever `base` is.
    """
    if not store.record.last(BEGAN, subject=repair):
        store.record.append(BEGAN, repair, mark=uuid.uuid4().hex[:8], **asdict(failure))
    first = next(store.record.events("mend.tried", ENDED, subject=repair), None)
    return _recorded(
        store, service, repair, first.body["base"] if first else base, watcher, _search
    )


def verify_again(
    store: Store, service: Service, repair: str, base: str, watcher: Watcher
) -> Result:
    """The same change and the same tests, on another base. No model is called."""
    return _recorded(store, service, repair, base, watcher, _carry_over)


def _recorded(
    store: Store,
    service: Service,
    repair: str,
    base: str,
    watcher: Watcher,
    work: Callable[[Attempt], Result],
) -> Result:
    """Does the work once for each base, records its result, and points the branch at it."""
    endings = {
        event.body["base"]: event.body for event in store.record.events(ENDED, subject=repair)
    }
    if base not in endings:
        with open_attempt(store, service, repair, base, watcher) as attempt:
            try:
                result = work(attempt)
            except Ended as ended:
                result = Result(ended.outcome, str(ended), base)
            except BudgetExhausted as error:
                result = Result("budget_exhausted", f"{error}; raise the budget", base)
        gates = [gate.model_dump() for gate in result.gates]
        endings[base] = store.record.append(ENDED, repair, **asdict(result) | {"gates": gates}).body
    told = endings[base]
    result = replace(Result(**told), gates=tuple(Gate(**gate) for gate in told["gates"]))
    heads = {ending["head"] for ending in endings.values()}
    if (
        result.head
        and result.branch
        and not commits.move_branch(service.root, result.branch, result.head, heads)
    ):
        watcher.warn(
            f"{result.branch} was moved or checked out, so it stays. The repair is {result.head}."
        )
    return result


def _search(attempt: Attempt) -> Result:
    model, hidden = models_of(attempt.service)
    budget = attempt.service.form.budget
    for each in (model, hidden):
        providers.check(each)
        check_price(each, budget, budget.day)
    attempt.watcher.stage("Running the suite on the base")
    attempt.run(None)  # before anything is spent
    sources = Sources(attempt.service, attempt.files, BRIEF if judging.is_brief(attempt) else USUAL)
    failures = reproducing.failures_of(attempt)
    paths = sources.editable(failures)
    for path in sources.withheld:
        attempt.watcher.warn(
            f"{path} holds what looks like a secret, so no model sees or changes it."
        )
    if not paths:
        raise Ended("not_reproduced", "the failures point to no file that a repair may change")
    shown = reproducing.briefing(attempt, sources, paths)
    frozen = reproducing.write(attempt, FROZEN, model, shown)
    failing = reproducing.write(attempt, FAILING, hidden, shown, frozen)
    tests = Tests(frozen, failing, reproducing.write(attempt, PASSING, hidden, shown))
    attempt.gateway.close()  # the search loads an embedded model for itself
    before = {path: attempt.files[path] for path in sources.editable(f"{frozen}\n{failures}")}
    return _concluded(attempt, tests, judging.judge(attempt, tests, before))


def _carry_over(attempt: Attempt) -> Result:
    store = attempt.store
    first = next(store.record.events("mend.kept", subject=attempt.id), None)
    assert first, "only a repair that passed is verified again"
    kept = store.blobs.get_json(first.body["blobs"]["value"])
    old, ours = (store.versions.get(kept[side]).files for side in ("baseline", "candidate"))
    before, after = dict[str, File](), dict[str, File]()
    for path in trees.changed(old, ours):
        theirs, file = attempt.files.get(path), ours.get(path)
        moved = theirs != old[path]
        if moved:
            file = file and theirs and commits.merged(old[path], file, theirs)
        if theirs is None or (moved and file is None):
            raise Ended("conflict", f"the base has changed {path} where the repair does")
        before[path] = theirs
        after |= {path: file} if file else {}
    if before == after or attempt.test_path in attempt.files:
        raise Ended("conflict", "the base has this repair already")
    attempt.watcher.stage("Running the suite on the base")
    attempt.run(None)
    tests = Tests(**kept["tests"])
    for role, text in zip((FROZEN, FAILING, PASSING), asdict(tests).values(), strict=True):
        if problem := reproducing.why_unfit(attempt, role, attempt.run(text)):
            raise Ended("conflict", f"the {role.name} no longer fits: {problem.splitlines()[0]}")
    return _concluded(attempt, tests, judging.judge(attempt, tests, before, after))


def _concluded(attempt: Attempt, tests: Tests, outcome: dict[str, Any]) -> Result:
    gates = tuple(Gate(**gate) for gate in outcome["gates"])
    if outcome["outcome"] == "budget_exhausted":
        raise Ended("budget_exhausted", outcome["reason"])
    if outcome["outcome"] != "awaiting_approval":
        failed = {gate.name for gate in gates if not gate.passed}
        reason = next((MEANINGS[name] for name in MEANINGS if name in failed), outcome["reason"])
        return Result("rejected", reason, attempt.base, gates=gates)
    sides = {side: outcome[side] for side in ("baseline", "candidate")}
    attempt.once("kept", "", lambda: sides | {"tests": asdict(tests)})
    before, after = (attempt.store.versions.get(version).files for version in sides.values())
    told = evidence(attempt, tests, trees.changed(before, after), outcome["run"])
    head = attempt.once("committed", "", lambda: _commit(attempt, tests, before, after, told))
    # The frozen test has not yet met the others, and a commit must be tested as it stands.
    attempt.watcher.stage("Running the suite on the commit")
    problem = judging.suite_check(attempt).problem(attempt.run(None, head))
    reason = problem or "the suite holds on the commit itself, with the frozen test in it"
    gates = (*gates, Gate(name="commit", passed=not problem, reason=reason))
    if problem:
        return Result(
            "rejected", f"with the frozen test in the suite, {problem}", attempt.base, gates=gates
        )
    branch = f"regraft/{attempt.id}-{attempt.mark}"
    return Result("repaired", "every gate passed", attempt.base, head, branch, gates, told)


def _commit(attempt: Attempt, tests: Tests, before: Tree, after: Tree, told: str) -> str:
    files = {**after, attempt.test_path: File(tests.frozen.encode())}
    message = f"{title(attempt.id, attempt.failure.signature)}\n\n{told}"
    return commits.commit(
        attempt.service.root, attempt.base, files, before.keys() - after.keys(), message
    )
