"""Runs the trials that a policy asks for, and writes its verdict and receipt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft.cases.case import HELD_OUT
from regraft.cases.split import in_lane, one_of_each_group
from regraft.config.plan import AgentHarness, CallbackHarness
from regraft.gates import measurement, replays, schedule, thresholds
from regraft.gates.comparison import Gate, Verdict
from regraft.gates.likely import Belief
from regraft.gates.proven import Proven
from regraft.gates.thresholds import Thresholds
from regraft.store.lineage import VERDICT as VERDICT
from regraft.store.record import Event
from regraft.store.store import Store
from regraft.trials import error_budget, judge_gate, proof
from regraft.trials.bench import Bench
from regraft.trials.pairing import Pairing
from regraft.trials.proof import Prospect
from regraft.trials.run import Run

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
    def read(event: Event) -> "Receipt":
        body = event.body
        verdict = Verdict.model_validate(body["verdict"])
        told = body["disclosed"], tuple(body.get("cautions", ()))
        return Receipt(event.subject, body["baseline"], body["candidate"], verdict, *told)


def receipt_of(store: Store, version: str) -> Receipt | None:
    """The newest verdict on a version."""
    events = [e for e in store.record.events(VERDICT) if e.body["candidate"] == version]
    return Receipt.read(events[-1]) if events else None


def judge(pairing: Pairing, prospect: Prospect, searched: Belief) -> Verdict:
    verdict = _by_policy(pairing, prospect, searched)
    verdict = verdict.with_gates(replay_gates(pairing))
    if (verdict.passed or verdict.likely) and pairing.bench.run.plan.contract.capabilities:
        verdict = verdict.with_gates([_coverage(pairing)])
    settings = pairing.bench.run.plan.measurement
    if settings.mode == "off":
        return verdict
    before, after = pairing.baseline, pairing.candidate
    differing = measurement.axes(before.files != after.files, before.harness, after.harness)
    pairs = pairing.pairs(pairing.bench.run.cases)
    finding = measurement.assess(settings, "artifact", differing, verdict.estimate, pairs)
    return measurement.apply(settings, verdict, finding)


def replay_gates(pairing: Pairing, *, with_judge: bool = True) -> list[Gate]:
    """Over every case that both versions have met. Only agents and judges have any."""
    bench = pairing.bench
    judged = judge_gate.gates(bench, pairing.baseline, pairing.candidate) if with_judge else []
    if not isinstance(bench.run.plan.harness, AgentHarness):
        return judged
    pairs = pairing.met(bench.run.cases)
    seen = bench.store.outputs.replays(t.id for p in pairs for t in (*p.baseline, *p.candidate))
    return [replays.dependencies(pairs, seen), *replays.skill_use(pairs, seen), *judged]


def _coverage(pairing: Pairing) -> Gate:
    bench, contract = pairing.bench, pairing.bench.run.plan.contract
    cases = [case for case in bench.run.cases if case.id in contract.cases]
    bench.progress.stage("Checking the contract", contract.trials)
    cycles = range(contract.stable_cycles)
    done = list(bench.trials([(pairing.candidate, c, n) for n in cycles for c in cases], CONTRACT))
    by_case = {case.id: done[at :: len(cases)] for at, case in enumerate(cases)}
    return replays.coverage(contract, by_case, bench.store.outputs.replays(t.id for t in done))


def _by_policy(pairing: Pairing, prospect: Prospect, searched: Belief) -> Verdict:
    bench = pairing.bench
    policy = bench.run.plan.policy
    if isinstance(policy, Proven):
        return proof.prove(pairing, policy, prospect, searched)
    assert isinstance(policy, Thresholds), "imported results need no trials"
    if not bench.store.record.last("tested", subject=bench.run.id):
        keys = [case.key for case in in_lane(bench.run.cases, HELD_OUT)]
        budget = error_budget.remaining(bench.store, keys, schedule.WHOLE)
        error_budget.charge(bench.store, bench.run.id, keys, budget, None)
    return by_thresholds(pairing, policy, "Judging")


def by_thresholds(pairing: Pairing, policy: Thresholds, title: str) -> Verdict:
    cases = pairing.fair(pairing.bench.run.cases)
    pairing.bench.progress.stage(title, 2 * policy.repeats * len(cases))
    pairing.measure(cases, policy.repeats)
    comparison = pairing.comparison(cases, policy.repeats)
    return thresholds.judge(policy, comparison, pairing.bench.run.cases)


class Needs:
    """What a run's verdict and canaries will take, worked out ahead of them."""

    def __init__(self, store: Store, run: Run) -> None:
        self._policy, self._cases = run.plan.policy, run.cases
        self.held_out = len(in_lane(run.cases, HELD_OUT))
        self._checks = proof.checks(run.cases)
        self._contract = run.plan.contract.trials
        self._is_callback = isinstance(run.plan.harness, CallbackHarness)
        self.level: float | None = None
        if isinstance(self._policy, Proven):
            members = proof.held_out(store, self._policy, run.cases)
            self.held_out, keys = len(one_of_each_group(members)), [case.key for case in members]
            self.level = error_budget.remaining(store, keys, self._policy.error_budget).level

    def trials(self, prospect: Prospect, room: float) -> int:
        """What to keep back. A test of open size takes no more than `room`."""
        return self._contract + self._for_policy(prospect, room)

    def _for_policy(self, prospect: Prospect, room: float) -> int:
        policy = self._policy
        if isinstance(policy, Thresholds):
            return 2 * policy.repeats * len(self._cases) * (1 + policy.canaries)
        if not isinstance(policy, Proven):
            return proof.CANARY_CASES
        planned = proof.design(policy, self.held_out, self.level or 0, prospect, room)
        bet = 2 * planned.cases * planned.repeats
        if self._is_callback and not self.held_out:  # so no canary will run
            return (
                proof.trials_aside(policy, self._checks, prospect.repeats(policy))
                - proof.CANARY_CASES
            )
        if policy.keep_solved and not prospect.noise:
            bet = int(max(bet, min(room, 2 * len(self._cases))))
        return bet + proof.trials_aside(policy, self._checks, prospect.repeats(policy))

    def most_trials(self) -> int:
        """Enough for the smallest gain under the most noise, and for a scan of every case.

        It leaves out what the error budget has left, so it is the same when a run resumes.
        """
        policy = self._policy
        if not isinstance(policy, Proven):
            return self.trials(Prospect(), 0)
        held_out = len(in_lane(self._cases, HELD_OUT))
        hardest = proof.design(policy, held_out, policy.error_budget / 2, proof.HARDEST, math.inf)
        scan = len(self._cases) * (policy.repeats or 1)
        if any(case.slice for case in self._cases):
            scan = max(scan, held_out * proof.HARDEST.repeats(policy))
        aside = proof.trials_aside(policy, self._checks, proof.HARDEST.repeats(policy))
        longest = 2 * max(hardest.cases * hardest.repeats, scan)
        return self._contract + longest + aside + proof.CONFIRMING

    def fewest_trials(self) -> int:
        """With fewer, no candidate could pass or be recommended."""
        if not isinstance(policy := self._policy, Proven):
            return self.trials(Prospect(), 0)
        return self._contract + proof.trials_aside(policy, self._checks, Prospect().repeats(policy))

    def power(self, prospect: Prospect, room: float, cases: int | None = None) -> float:
        """The chance of a proof within `room` trials, on all the held-out cases or so many."""
        if not isinstance(self._policy, Proven):
            return 0.0
        return proof.power(self._policy, cases or self.held_out, self.level or 0, prospect, room)


def write(bench: Bench, receipt: Receipt, imported: Sequence[Path] = ()) -> None:
    """`imported` result files are kept, since they are the evidence."""
    store = bench.store
    trials: dict[str, Any] = {
        version: {
            case: [trial.id for trial in trials]
            for case, trials in bench.finished(version, VERDICT).items()
        }
        for version in (receipt.baseline, receipt.candidate)
    }
    with store.transaction():
        store.seal()
        store.record.append(
            VERDICT,
            receipt.run,
            baseline=receipt.baseline,
            candidate=receipt.candidate,
            passed=receipt.verdict.passed,
            verdict=receipt.verdict.model_dump(mode="json"),
            disclosed=receipt.disclosed,
            cautions=receipt.cautions,
            blobs={"trials": store.blobs.put_json(trials)}
            | {
                f"results {n}": store.blobs.put(path.read_bytes())
                for n, path in enumerate(imported)
            },
        )
