"""Reaches a verdict under the run's policy, and keeps it in the record."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from regraft.engine.policies import Policy, VerdictInputs
from regraft.engine.proof import tested_pairs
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
class RecordedVerdict:
    """A verdict, with the run and the two versions that it is about."""

    run: str
    baseline: str
    candidate: str
    verdict: Verdict
    # For a candidate made outside regraft: what its maker could have known of the held-out lane.
    disclosed: str | None = None
    # Warnings that a person must see first. A version with any is never promoted automatically.
    cautions: tuple[str, ...] = ()

    @staticmethod
    def read(event: Event[events.Judged]) -> "RecordedVerdict":
        body = event.body
        return RecordedVerdict(
            run=event.subject,
            baseline=body["baseline"],
            candidate=body["candidate"],
            verdict=Verdict.model_validate(body["verdict"]),
            disclosed=body["disclosed"],
            cautions=tuple(body.get("cautions", ())),
        )


def last_verdict(store: Store, version: str) -> RecordedVerdict | None:
    """Returns the newest verdict on a version, or None if it was never judged."""
    found = [e for e in store.record.events(events.VERDICT) if e.body["candidate"] == version]
    return RecordedVerdict.read(found[-1]) if found else None


def judge(pairing: Pairing, policy: Policy[Any], inputs: VerdictInputs) -> Verdict:
    """Returns the policy's verdict, with the gates that apply under every policy."""
    verdict = policy.judge(pairing, inputs).with_gates(shared_gates(pairing))
    if (verdict.passed or verdict.likely) and pairing.runner.run.plan.contract.capabilities:
        verdict = verdict.with_gates([_coverage(pairing)])
    settings = pairing.runner.run.plan.measurement
    if settings.mode == "off":
        return verdict
    before, after = pairing.baseline, pairing.candidate
    differing = measurement.axes(before.files != after.files, before.harness, after.harness)
    finding = measurement.assess(settings, "artifact", differing, *tested_pairs(pairing, verdict))
    return measurement.apply(settings, verdict, finding)


def shared_gates(pairing: Pairing, *, with_judge: bool = True) -> list[Gate]:
    """Returns the target's own gates, and the one that checks a model judge."""
    runner = pairing.runner
    judged = judge_checks.gates(runner, pairing.baseline, pairing.candidate) if with_judge else []
    return [*runner.run.plan.target.gates(pairing), *judged]


def _coverage(pairing: Pairing) -> Gate:
    """Runs the contract's cases repeatedly, and returns the gate on them."""
    runner, contract = pairing.runner, pairing.runner.run.plan.contract
    cases = [case for case in runner.run.cases if case.id in contract.cases]
    runner.progress.stage("Checking the contract", contract.trials)
    cycles = range(contract.stable_cycles)
    done = list(runner.trials([(pairing.candidate, c, n) for n in cycles for c in cases], CONTRACT))
    by_case = {case.id: done[at :: len(cases)] for at, case in enumerate(cases)}
    return replays.coverage(contract, by_case, runner.store.outputs.replays(t.id for t in done))


def record_verdict(
    runner: TrialRunner, recorded: RecordedVerdict, imported: Sequence[Path] = ()
) -> None:
    """Records a verdict with its trials' ids, and any `imported` result files as its evidence."""
    store = runner.store
    trials: dict[str, Any] = {
        version: {
            case: [trial.id for trial in trials]
            for case, trials in runner.finished(version, VERDICT).items()
        }
        for version in (recorded.baseline, recorded.candidate)
    }
    with store.transaction():
        store.seal()
        store.record.append(
            events.VERDICT,
            recorded.run,
            baseline=recorded.baseline,
            candidate=recorded.candidate,
            passed=recorded.verdict.passed,
            verdict=cast("events.StoredVerdict", recorded.verdict.model_dump(mode="json")),
            disclosed=recorded.disclosed,
            cautions=recorded.cautions,
            blobs={"trials": store.blobs.put_json(trials)}
            | {
                f"results {n}": store.blobs.put(path.read_bytes())
                for n, path in enumerate(imported)
            },
        )
