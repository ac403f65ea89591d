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
from regraft.repair import commits, proving, writing
from regraft.repair.evidence import evidence, title
from regraft.repair.mended import Mended, Trouble
from regraft.repair.proving import Tests
from regraft.repair.sources import BRIEF, USUAL, Sources
from regraft.repair.workshop import BEGAN, Ended, Workshop, bare_plan, models_of, open_workshop
from regraft.repair.writing import FAILING, FROZEN, PASSING
from regraft.search.runs import Watcher
from regraft.store.store import Store
from regraft.trials.run import check_models

ENDED = "mend.ended"
# What a failed gate means for a repair. The first that applies is the reason.
MEANINGS = {
    "stability": "the tests do not give the same result twice",
    "development_lift": "no change both passed the frozen test and kept the suite",
    "held_out_lift": "the change fails the hidden test of the fault",
    "precision": "the change breaks a hidden test that the base got right",
}


def mend(
    store: Store, service: Service, repair: str, trouble: Trouble, base: str, watcher: Watcher
) -> Mended:
    """It keeps the first base on which the suite ran. It sends source to models: get consent."""
    if not store.record.last(BEGAN, subject=repair):
        store.record.append(BEGAN, repair, mark=uuid.uuid4().hex[:8], **asdict(trouble))
    first = next(store.record.events("mend.tried", ENDED, subject=repair), None)
    return _settled(store, service, repair, first.body["base"] if first else base, watcher, _search)


def verify_again(
    store: Store, service: Service, repair: str, base: str, watcher: Watcher
) -> Mended:
    """The change that `mend` made, on another base, under the same tests. No model is called."""
    return _settled(store, service, repair, base, watcher, _carry_over)


def _settled(
    store: Store,
    service: Service,
    repair: str,
    base: str,
    watcher: Watcher,
    work: Callable[[Workshop], Mended],
) -> Mended:
    endings = {
        event.body["base"]: event.body for event in store.record.events(ENDED, subject=repair)
    }
    if base not in endings:
        with open_workshop(store, service, repair, base, watcher) as shop:
            try:
                mended = work(shop)
            except Ended as ended:
                mended = Mended(ended.outcome, str(ended), base)
            except BudgetExhausted as error:
                mended = Mended("budget_exhausted", f"{error}; raise the budget", base)
        gates = [gate.model_dump() for gate in mended.gates]
        endings[base] = store.record.append(ENDED, repair, **asdict(mended) | {"gates": gates}).body
    told = endings[base]
    mended = replace(Mended(**told), gates=tuple(Gate(**gate) for gate in told["gates"]))
    heads = {ending["head"] for ending in endings.values()}
    if (
        mended.head
        and mended.branch
        and not commits.point(service.root, mended.branch, mended.head, heads)
    ):
        watcher.warn(f"{mended.branch} is in your hands, so it stays. The repair is {mended.head}.")
    return mended


def _search(shop: Workshop) -> Mended:
    model, hidden = models_of(shop.service)
    for each in (model, hidden):
        check_models(bare_plan(shop.service, shop.harness, each), shop.service.form.budget.day)
    shop.watcher.stage("Running the suite on the base")
    shop.run(None)  # before anything is spent
    sources = Sources(shop.service, shop.files, BRIEF if proving.is_brief(shop) else USUAL)
    failures = writing.failures_of(shop)
    paths = sources.editable(failures)
    for path in sources.withheld:
        shop.watcher.warn(f"{path} holds what looks like a secret, so no model sees or changes it.")
    if not paths:
        raise Ended("not_reproduced", "the failures point to no file that a repair may change")
    shown = writing.briefing(shop, sources, paths)
    frozen = writing.write(shop, FROZEN, model, shown)
    failing = writing.write(shop, FAILING, hidden, shown, frozen)
    tests = Tests(frozen, failing, writing.write(shop, PASSING, hidden, shown))
    shop.gateway.close()  # the search loads an embedded model for itself
    before = {path: shop.files[path] for path in sources.editable(f"{frozen}\n{failures}")}
    return _concluded(shop, tests, proving.judge(shop, tests, before))


def _carry_over(shop: Workshop) -> Mended:
    store = shop.store
    first = next(store.record.events("mend.kept", subject=shop.id), None)
    assert first, "only a repair that passed is verified again"
    kept = store.blobs.get_json(first.body["blobs"]["value"])
    old, ours = (store.versions.get(kept[side]).files for side in ("baseline", "candidate"))
    before, after = dict[str, File](), dict[str, File]()
    for path in trees.changed(old, ours):
        theirs, file = shop.files.get(path), ours.get(path)
        moved = theirs != old[path]
        if moved:
            file = file and theirs and commits.merged(old[path], file, theirs)
        if theirs is None or (moved and file is None):
            raise Ended("conflict", f"the base has changed {path} where the repair does")
        before[path] = theirs
        after |= {path: file} if file else {}
    if before == after or shop.test_path in shop.files:
        raise Ended("conflict", "the base has this repair already")
    shop.watcher.stage("Running the suite on the base")
    shop.run(None)
    tests = Tests(**kept["tests"])
    for role, text in zip((FROZEN, FAILING, PASSING), asdict(tests).values(), strict=True):
        if problem := writing.unfit(shop, role, shop.run(text)):
            raise Ended("conflict", f"the {role.name} no longer fits: {problem.splitlines()[0]}")
    return _concluded(shop, tests, proving.judge(shop, tests, before, after))


def _concluded(shop: Workshop, tests: Tests, outcome: dict[str, Any]) -> Mended:
    gates = tuple(Gate(**gate) for gate in outcome["gates"])
    if outcome["outcome"] == "budget_exhausted":
        raise Ended("budget_exhausted", outcome["reason"])
    if outcome["outcome"] != "awaiting_approval":
        failed = {gate.name for gate in gates if not gate.passed}
        reason = next((MEANINGS[name] for name in MEANINGS if name in failed), outcome["reason"])
        return Mended("rejected", reason, shop.base, gates=gates)
    sides = {side: outcome[side] for side in ("baseline", "candidate")}
    shop.once("kept", "", lambda: sides | {"tests": asdict(tests)})
    before, after = (shop.store.versions.get(version).files for version in sides.values())
    told = evidence(shop, tests, trees.changed(before, after), outcome["run"])
    head = shop.once("committed", "", lambda: _commit(shop, tests, before, after, told))
    # The frozen test has not yet met the others, and a commit must be tested as it stands.
    shop.watcher.stage("Running the suite on the commit")
    problem = proving.suite_check(shop).problem(shop.run(None, head))
    reason = problem or "the suite holds on the commit itself, with the frozen test in it"
    gates = (*gates, Gate(name="commit", passed=not problem, reason=reason))
    if problem:
        return Mended(
            "rejected", f"with the frozen test in the suite, {problem}", shop.base, gates=gates
        )
    branch = f"regraft/{shop.id}-{shop.mark}"
    return Mended("repaired", "every gate passed", shop.base, head, branch, gates, told)


def _commit(shop: Workshop, tests: Tests, before: Tree, after: Tree, told: str) -> str:
    files = {**after, shop.test_path: File(tests.frozen.encode())}
    message = f"{title(shop.id, shop.trouble.signature)}\n\n{told}"
    return commits.commit(
        shop.service.root, shop.base, files, before.keys() - after.keys(), message
    )
