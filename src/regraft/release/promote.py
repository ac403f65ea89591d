"""Makes a version active, once its verdict and its canaries have passed."""

from regraft.errors import Fault, InputError
from regraft.gates.comparison import Gate
from regraft.progress import Progress
from regraft.release.canary import canary, forecast
from regraft.store import lineage
from regraft.store.lineage import CANARY
from regraft.store.releases import Releases
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.trials.bench import Bench, open_bench
from regraft.trials.judging import Receipt, receipt_of
from regraft.trials.pairing import Pairing
from regraft.trials.run import Run


def approve(store: Store, version: str, progress: Progress, *, likely: bool = False) -> Gate | None:
    """A person's approval, who with `likely` accepts the lack of a proof.

    Gives the canaries' result, or None if the version is already active.
    """
    with store.control(target_of_version(store, version)):
        return _approve(store, version, progress, likely)


def approve_as_controller(store: Store, version: str, progress: Progress) -> Gate | None:
    """An automatic approval, which leaves a version with warnings to a person."""
    receipt = receipt_of(store, version)
    return None if receipt and receipt.cautions else _approve(store, version, progress, False)


def _approve(store: Store, version: str, progress: Progress, likely: bool) -> Gate | None:
    if lineage.active(store.record, target_of_version(store, version)) == version:
        return None
    receipt = receipt_of(store, version)
    if receipt is None:
        raise InputError(
            f"{short(version)} has not been judged;"
            f" judge it with `regraft evolve CONFIG --candidate {short(version)}`"
        )
    if objection := objection_to(store, receipt, likely=likely):
        raise InputError(f"{short(version)} cannot be promoted: {objection}")
    for caution in receipt.cautions:
        progress.warn(caution)
    run = Run.load(store, receipt.run)
    progress.note(str(forecast(store, run, version)))
    with open_bench(store, run, progress) as bench:
        return promote(bench, receipt, likely=likely)


def target_of_version(store: Store, version: str) -> str:
    receipt = receipt_of(store, version)
    if receipt is None:
        return store.versions.target(version)
    return lineage.target_of_run(store.record, receipt.run)


def objection_to(store: Store, receipt: Receipt, *, likely: bool = False) -> str | None:
    verdict = receipt.verdict
    if verdict.likely and not likely:
        return "it is likely, and not proven; to take it all the same, add --accept likely"
    if not verdict.likely and (failed := verdict.objection):
        return f"it failed {failed.name} ({failed.reason}), and approval never overrides a gate"
    if (last := store.record.last(CANARY, subject=receipt.run)) and not last.body["passed"]:
        return f"it failed a canary ({last.body['reason']}), and approval never overrides a gate"
    target = lineage.target_of_run(store.record, receipt.run)
    if lineage.active(store.record, target) != receipt.baseline:
        return (
            f"it was judged against {short(receipt.baseline)}, which is no longer active; judge it"
            f" again with `regraft evolve CONFIG --candidate {short(receipt.candidate)}`"
        )
    return None


def promote(bench: Bench, receipt: Receipt, *, likely: bool = False) -> Gate:
    store = bench.store
    baseline, candidate = map(store.versions.get, (receipt.baseline, receipt.candidate))
    # A version that comes back after a rollback needs canaries of its own.
    attempt = len(list(store.record.events(CANARY, subject=receipt.run))) + 1
    gate = canary(Pairing(bench, baseline, candidate, f"{CANARY} {attempt}"))
    with store.transaction():
        # A rollback does not wait for the controller, so one may have come during the canaries.
        if objection := objection_to(store, receipt, likely=likely):
            raise InputError(f"{short(candidate.id)} cannot be promoted: {objection}")
        if bench.executor.stopped:
            raise Fault(f"the run was stopped before {short(candidate.id)} was promoted")
        store.seal()
        store.record.append(
            CANARY, receipt.run, version=candidate.id, passed=gate.passed, reason=gate.reason
        )
        if gate.passed:
            Releases(store).activate(
                bench.run.target,
                candidate.id,
                evidence=receipt.verdict.earned,
                terms=receipt.verdict.terms,
                run=receipt.run,
            )
    return gate
