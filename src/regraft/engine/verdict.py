"""Runs the trials that a policy asks for, and writes its verdict and receipt."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from regraft.engine.policies import Policy, Prior
from regraft.engine.trials import judge_checks
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import VERDICT, TrialRunner
from regraft.gates import measurement, replays
from regraft.gates.comparison import Gate, Verdict
from regraft.store import events
from regraft.store.events import Event
from regraft.store.store import Store

CONTRACT = "contract"


@dataclass(frozen=True)
class Receipt:
    """A verdict, bound to the run and the two versions that it is about."""

    run: str
    baseline: str
    candidate: str
    verdict: Verdict
    # For a candidate made outside regraft: what its maker could have known of the held-out lane.
    disclosed: str | None = None
    # What a person must see before it is promoted. With any, nothing automatic promotes it.
    cautions: tuple[str, ...] = ()

    @staticmethod
    def read(event: Event[events.Judged]) -> "Receipt":
        body = event.body
        verdict = Verdict.model_validate(body["verdict"])
        told = body["disclosed"], tuple(body.get("cautions", ()))
        return Receipt(event.subject, body["baseline"], body["candidate"], verdict, *told)


def receipt_of(store: Store, version: str) -> Receipt | None:
    """The newest verdict on a version."""
    found = [e for e in store.record.events(events.VERDICT) if e.body["candidate"] == version]
    return Receipt.read(found[-1]) if found else None


def judge(pairing: Pairing, policy: Policy[Any], prior: Prior) -> Verdict:
    """The policy's verdict, with the gates that hold under every policy."""
    verdict = policy.judge(pairing, prior).with_gates(shared_gates(pairing))
    if (verdict.passed or verdict.likely) and pairing.runner.run.plan.contract.capabilities:
        verdict = verdict.with_gates([_coverage(pairing)])
    settings = pairing.runner.run.plan.measurement
    if settings.mode == "off":
        return verdict
    before, after = pairing.baseline, pairing.candidate
    differing = measurement.axes(before.files != after.files, before.harness, after.harness)
    pairs = pairing.pairs(pairing.runner.run.cases)
    finding = measurement.assess(settings, "artifact", differing, verdict.estimate, pairs)
    return measurement.apply(settings, verdict, finding)


def shared_gates(pairing: Pairing, *, with_judge: bool = True) -> list[Gate]:
    """The target's own gates, and those on a judge."""
    runner = pairing.runner
    judged = judge_checks.gates(runner, pairing.baseline, pairing.candidate) if with_judge else []
    return [*runner.run.plan.target.gates(pairing), *judged]


def _coverage(pairing: Pairing) -> Gate:
    runner, contract = pairing.runner, pairing.runner.run.plan.contract
    cases = [case for case in runner.run.cases if case.id in contract.cases]
    runner.progress.stage("Checking the contract", contract.trials)
    cycles = range(contract.stable_cycles)
    done = list(runner.trials([(pairing.candidate, c, n) for n in cycles for c in cases], CONTRACT))
    by_case = {case.id: done[at :: len(cases)] for at, case in enumerate(cases)}
    return replays.coverage(contract, by_case, runner.store.outputs.replays(t.id for t in done))


def write(runner: TrialRunner, receipt: Receipt, imported: Sequence[Path] = ()) -> None:
    """`imported` result files are kept, since they are the evidence."""
    store = runner.store
    trials: dict[str, Any] = {
        version: {
            case: [trial.id for trial in trials]
            for case, trials in runner.finished(version, VERDICT).items()
        }
        for version in (receipt.baseline, receipt.candidate)
    }
    with store.transaction():
        store.seal()
        store.record.append(
            events.VERDICT,
            receipt.run,
            baseline=receipt.baseline,
            candidate=receipt.candidate,
            passed=receipt.verdict.passed,
            verdict=cast("events.StoredVerdict", receipt.verdict.model_dump(mode="json")),
            disclosed=receipt.disclosed,
            cautions=receipt.cautions,
            blobs={"trials": store.blobs.put_json(trials)}
            | {
                f"results {n}": store.blobs.put(path.read_bytes())
                for n, path in enumerate(imported)
            },
        )
