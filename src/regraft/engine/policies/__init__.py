"""Finds a plan's policy. The gates that policies apply are pure, and live in `regraft.gates`."""

from collections.abc import Sequence
from typing import Any

from regraft.cases.case import Case
from regraft.engine.plan import Plan, PluginRules
from regraft.engine.policies.all_cases import BenchmarkPolicy, PluginPolicy, ThresholdsPolicy
from regraft.engine.policies.one_task import RemeasurePolicy, ReplayPolicy
from regraft.engine.policies.policy import CANARY, Policy, TooFewCases, VerdictInputs
from regraft.engine.policies.sequential import ProvenPolicy
from regraft.gates.benchmark import Benchmark
from regraft.gates.policy import PolicySettings
from regraft.gates.proven import Proven
from regraft.gates.remeasure import Remeasure
from regraft.gates.reproduction import Reproduction
from regraft.gates.thresholds import Thresholds
from regraft.store.store import Store

__all__ = ["CANARY", "Policy", "TooFewCases", "VerdictInputs", "policy_class", "policy_for"]

POLICIES: dict[type[PolicySettings], type[Policy[Any]]] = {
    Proven: ProvenPolicy,
    Thresholds: ThresholdsPolicy,
    Benchmark: BenchmarkPolicy,
    Remeasure: RemeasurePolicy,
    Reproduction: ReplayPolicy,
    PluginRules: PluginPolicy,
}


def policy_class(plan: Plan) -> type[Policy[Any]]:
    return POLICIES[type(plan.policy)]


def policy_for(store: Store, plan: Plan, cases: Sequence[Case]) -> Policy[Any]:
    """Returns the plan's policy on these cases. It reads the error budget at most once."""
    return policy_class(plan)(plan.policy, store, plan, cases)
