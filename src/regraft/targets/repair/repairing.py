"""Turns a recurring failure into a tested commit on a local branch.

After a kill at any point, the same call resumes. The text of the commit and its pull request is
also written here, from observed facts only and never in a model's words.
"""

import re
import uuid
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from regraft import canonical
from regraft import files as trees
from regraft.canonical import clip
from regraft.engine.evolve import Watcher
from regraft.engine.run import check_price
from regraft.errors import BudgetExhausted
from regraft.files import File, Tree
from regraft.gates.comparison import Gate
from regraft.models import providers
from regraft.redaction import redact
from regraft.store import target_events
from regraft.store.store import Store
from regraft.targets.repair import clone, judging, reproducing
from regraft.targets.repair.attempt import (
    AttemptEnded,
    AttemptResult,
    FailureGroup,
    RepairAttempt,
    models_of,
    open_attempt,
)
from regraft.targets.repair.config import RepairConfig
from regraft.targets.repair.judging import RepairTests
from regraft.targets.repair.reproducing import FAILING, FROZEN, PASSING, fenced
from regraft.targets.repair.runner_reports import STATUS
from regraft.targets.repair.sources import BRIEF_SIZE, DEFAULT_SIZE, SourceSelector
from regraft.targets.repair.uses import one_line
from regraft.wording import counted

SHOWN_NAMES, TITLE_CHARACTERS = 10, 70
# GitHub acts on a mention, "fixes #1" or "[skip ci]" in a commit message, even in a code fence.
_GITHUB_COMMANDS = re.compile(
    r"[#@](?=\w)|\bgh-(?=\d)|/(?=issues/|pull/)|skip-(?=checks)|\[(?=(?:skip|no|ci|actions) )",
    re.IGNORECASE,
)

# What a failed gate means for a repair. The first that applies is the reason.
GATE_REASONS = {
    "stability": "the tests do not give the same result twice",
    "development_lift": "no change both passed the frozen test and kept the suite",
    "held_out_lift": "the change fails the hidden test of the fault",
    "precision": "the change breaks a hidden test that the base got right",
}


def title(repair: str, signature: str) -> str:
    """Returns the title of a repair's commit and pull request."""
    words = _escaped(signature)
    if len(words) > TITLE_CHARACTERS:
        words = f"{words[:TITLE_CHARACTERS]}..."
    return f"Repair {words} ({repair})"


def evidence(attempt: RepairAttempt, tests: RepairTests, changed: Iterable[str], run: str) -> str:
    """Returns the Markdown body of a repair's commit and pull request."""
    model, hidden = models_of(attempt.service)
    suite = attempt.run(None)
    writer = "The same model, in conversations of its own," if hidden == model else "A second model"
    digest = canonical.sha256(tests.frozen.encode())
    seen = f"This failure was seen in {attempt.failure.runs} runs:"
    parts = [
        _quoted(seen, [attempt.failure.signature]),
        _quoted("A model wrote a test that fails by assertion on the base:", [attempt.test_path]),
        f"It was frozen (SHA-256 {digest}), and the model then changed only:",
        _quoted("", changed).lstrip(),
        f"{writer} wrote two hidden tests, seeing neither that test nor the change. One failed on"
        " the base and one passed. All three pass now, offline in the"
        f" {attempt.target.sandbox} sandbox, and so does all of the suite that passed on the base"
        f" ({counted(sum(suite.passed.values()), 'test')}).",
    ]
    if suite.failed:
        names = [name for name in suite.failed if name != STATUS]
        shown = [_public_name(name, attempt.public_files) for name in names[:SHOWN_NAMES]]
        heading = f"{len(names) or 1:,} failed on the base already, and were not counted:"
        parts.append(_quoted(heading, shown or [STATUS]))
    facts = [f"base: {attempt.base}", f"record: {attempt.id}, {run}", f"model: {model.name}"]
    facts.append(f"hidden tests: {hidden.name}")
    caveat = "The evidence is `measured`: these tests pass, which does not prove the change right."
    return "\n\n".join([*parts, _quoted(caveat, facts)]) + "\n"


def _public_name(name: str, files: Tree) -> str:
    """Returns a test's name, with "..." for each word that is not in the public source.

    A test can take its name from a secret.
    """

    def word(found: re.Match[str]) -> str:
        spelt = found[0].encode()
        is_public = any(found[0] in path or spelt in file.data for path, file in files.items())
        return found[0] if is_public else "..."

    return re.sub(r"[^\s.:/()]+", word, name.partition("[")[0][:300])


def _quoted(heading: str, lines: Iterable[str]) -> str:
    return fenced(heading, "\n".join(map(_escaped, lines)))


def _escaped(text: str) -> str:
    """Returns the text as one redacted line that GitHub will not treat as a command."""
    return _GITHUB_COMMANDS.sub(r"\g<0>·", one_line(clip(redact(text), 300)))


def make_repair(
    store: Store,
    service: RepairConfig,
    repair: str,
    failure: FailureGroup,
    base: str,
    watcher: Watcher,
) -> AttemptResult:
    """Reproduces a failure, searches for a fix and commits it to a branch.

    This sends source to models, so the caller must have consent. A repair that has begun stays on
    the first base on which its suite ran, whatever `base` is.
    """
    if not store.record.last(target_events.MEND_BEGAN, subject=repair):
        store.record.append(
            target_events.MEND_BEGAN,
            repair,
            mark=uuid.uuid4().hex[:8],
            signature=failure.signature,
            runs=failure.runs,
            examples=failure.examples,
        )
    tried = store.record.events(target_events.MEND_TRIED, subject=repair)
    ended = store.record.events(target_events.MEND_ENDED, subject=repair)
    earlier = [(e.seq, e.body["base"]) for e in tried] + [(e.seq, e.body["base"]) for e in ended]
    return _attempt_once(
        store, service, repair, min(earlier)[1] if earlier else base, watcher, _search
    )


def verify_again(
    store: Store, service: RepairConfig, repair: str, base: str, watcher: Watcher
) -> AttemptResult:
    """Verifies the same change with the same tests on another base. No model is called."""
    return _attempt_once(store, service, repair, base, watcher, _reapply)


def _attempt_once(
    store: Store,
    service: RepairConfig,
    repair: str,
    base: str,
    watcher: Watcher,
    work: Callable[[RepairAttempt], AttemptResult],
) -> AttemptResult:
    """Does the work once for each base, records its result, and points the branch at it."""
    endings = {
        event.body["base"]: event.body
        for event in store.record.events(target_events.MEND_ENDED, subject=repair)
    }
    if base not in endings:
        with open_attempt(store, service, repair, base, watcher) as attempt:
            try:
                result = work(attempt)
            except AttemptEnded as ended:
                result = AttemptResult(ended.outcome, str(ended), base)
            except BudgetExhausted as error:
                result = AttemptResult("budget_exhausted", f"{error}; raise the budget", base)
        endings[base] = store.record.append(
            target_events.MEND_ENDED, repair, **_to_event(result)
        ).body
    result = _from_event(endings[base])
    heads = {ending["head"] for ending in endings.values() if ending["head"]}
    if (
        result.head
        and result.branch
        and not clone.move_branch(service.root, result.branch, result.head, heads)
    ):
        watcher.warn(
            f"{result.branch} was moved or checked out, so it stays. The repair is {result.head}."
        )
    return result


def _to_event(result: AttemptResult) -> target_events.MendEnded:
    return {
        "outcome": result.outcome,
        "reason": result.reason,
        "base": result.base,
        "head": result.head,
        "branch": result.branch,
        "gates": [{"name": g.name, "passed": g.passed, "reason": g.reason} for g in result.gates],
        "evidence": result.evidence,
    }


def _from_event(body: target_events.MendEnded) -> AttemptResult:
    return AttemptResult(
        outcome=body["outcome"],
        reason=body["reason"],
        base=body["base"],
        head=body["head"],
        branch=body["branch"],
        gates=tuple(Gate(**gate) for gate in body["gates"]),
        evidence=body["evidence"],
    )


def _search(attempt: RepairAttempt) -> AttemptResult:
    """Has models write the three tests, and then searches for a change that passes them."""
    model, hidden = models_of(attempt.service)
    budget = attempt.service.form.budget
    for each in (model, hidden):
        providers.check(each)
        check_price(each, budget, budget.day)
    attempt.watcher.stage("Running the suite on the base")
    attempt.run(None)  # before anything is spent
    limits = BRIEF_SIZE if judging.is_brief(attempt) else DEFAULT_SIZE
    sources = SourceSelector(attempt.service, attempt.files, limits)
    failures = reproducing.failure_text(attempt)
    paths = sources.editable(failures)
    for path in sources.withheld:
        attempt.watcher.warn(
            f"{path} holds what looks like a secret, so no model sees or changes it."
        )
    if not paths:
        raise AttemptEnded(
            "not_reproduced", "the failures point to no file that a repair may change"
        )
    shown = reproducing.briefing(attempt, sources, paths)
    frozen = reproducing.write_test(attempt, FROZEN, model, shown)
    failing = reproducing.write_test(attempt, FAILING, hidden, shown, frozen)
    tests = RepairTests(frozen, failing, reproducing.write_test(attempt, PASSING, hidden, shown))
    attempt.gateway.close()  # the search loads an embedded model for itself
    before = {path: attempt.files[path] for path in sources.editable(f"{frozen}\n{failures}")}
    return _conclude(attempt, tests, judging.judge(attempt, tests, before))


def _reapply(attempt: RepairAttempt) -> AttemptResult:
    """Applies a repair that passed to this attempt's base, and judges it there."""
    store = attempt.store
    first = next(store.record.events(target_events.MEND_KEPT, subject=attempt.id), None)
    assert first, "only a repair that passed is verified again"
    kept = store.blobs.get_json(first.body["blobs"]["value"])
    old, ours = (store.versions.get(kept[side]).files for side in ("baseline", "candidate"))
    before, after = dict[str, File](), dict[str, File]()
    for path in trees.changed(old, ours):
        theirs, file = attempt.files.get(path), ours.get(path)
        moved = theirs != old[path]
        if moved:
            file = file and theirs and clone.merge_file(old[path], file, theirs)
        if theirs is None or (moved and file is None):
            raise AttemptEnded("conflict", f"the base has changed {path} where the repair does")
        before[path] = theirs
        if file:
            after[path] = file
    if before == after or attempt.test_path in attempt.files:
        raise AttemptEnded("conflict", "the base has this repair already")
    attempt.watcher.stage("Running the suite on the base")
    attempt.run(None)
    tests = RepairTests(**kept["tests"])
    for role, text in zip((FROZEN, FAILING, PASSING), asdict(tests).values(), strict=True):
        if problem := reproducing.why_unfit(attempt, role, attempt.run(text)):
            raise AttemptEnded(
                "conflict", f"the {role.name} no longer fits: {problem.splitlines()[0]}"
            )
    return _conclude(attempt, tests, judging.judge(attempt, tests, before, after))


def _conclude(attempt: RepairAttempt, tests: RepairTests, outcome: dict[str, Any]) -> AttemptResult:
    """Turns a run's outcome into a result. A change that passed is committed and retested."""
    gates = tuple(Gate(**gate) for gate in outcome["gates"])
    if outcome["outcome"] == "budget_exhausted":
        raise AttemptEnded("budget_exhausted", outcome["reason"])
    if outcome["outcome"] != "awaiting_approval":
        failed = {gate.name for gate in gates if not gate.passed}
        reason = next(
            (GATE_REASONS[name] for name in GATE_REASONS if name in failed), outcome["reason"]
        )
        return AttemptResult("rejected", reason, attempt.base, gates=gates)
    sides = {side: outcome[side] for side in ("baseline", "candidate")}
    attempt.once(target_events.MEND_KEPT, "", lambda: sides | {"tests": asdict(tests)})
    before, after = (attempt.store.versions.get(version).files for version in sides.values())
    body = evidence(attempt, tests, trees.changed(before, after), outcome["run"])
    head = attempt.once(
        target_events.MEND_COMMITTED, "", lambda: _commit(attempt, tests, before, after, body)
    )
    # The frozen test has not yet run together with the suite, so the commit itself is tested.
    attempt.watcher.stage("Running the suite on the commit")
    problem = judging.suite_check(attempt).problem(attempt.run(None, head))
    reason = problem or "the suite holds on the commit itself, with the frozen test in it"
    gates = (*gates, Gate(name="commit", passed=not problem, reason=reason))
    if problem:
        return AttemptResult(
            "rejected", f"with the frozen test in the suite, {problem}", attempt.base, gates=gates
        )
    branch = f"regraft/{attempt.id}-{attempt.mark}"
    return AttemptResult(
        "repaired",
        "every gate passed",
        attempt.base,
        head=head,
        branch=branch,
        gates=gates,
        evidence=body,
    )


def _commit(
    attempt: RepairAttempt, tests: RepairTests, before: Tree, after: Tree, body: str
) -> str:
    files = {**after, attempt.test_path: File(tests.frozen.encode())}
    message = f"{title(attempt.id, attempt.failure.signature)}\n\n{body}"
    return clone.create_commit(
        attempt.service.root, attempt.base, files, before.keys() - after.keys(), message
    )
