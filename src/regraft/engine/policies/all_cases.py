"""The policies that judge a result on every case: `thresholds`, `benchmark` and plug-ins."""

from collections.abc import Set
from dataclasses import replace

from regraft import canonical, installed, plugins
from regraft.cases.case import HELD_OUT
from regraft.engine.plan import PluginRules
from regraft.engine.policies.policy import CANARY, Policy, TooFewCases, VerdictInputs
from regraft.engine.proof import PilotEstimate
from regraft.engine.results.pairing import judge_files
from regraft.engine.trials.pairing import Pairing
from regraft.errors import Fault
from regraft.gates import (
    harm,
    statistics,
    thresholds,
)
from regraft.gates.benchmark import Benchmark
from regraft.gates.comparison import Comparison, Gate, Verdict
from regraft.gates.harm import integrity
from regraft.gates.thresholds import Thresholds


class ThresholdsPolicy(Policy[Thresholds]):
    """Fixed minimum gains, measured on all cases. Each canary repeats the whole verdict."""

    tries_first = False

    def judge(self, pairing: Pairing, inputs: VerdictInputs) -> Verdict:
        self._spend_error_budget(pairing)
        return self._verdict(pairing, "Judging")

    def canary(self, pairing: Pairing) -> Gate:
        count = self.rules.canaries
        for number in range(1, count + 1):
            again = replace(pairing, purpose=f"{pairing.purpose}.{number}")
            gates = self._verdict(again, f"Canary {number} of {count}").gates
            if failed := "; ".join(f"{g.name}: {g.reason}" for g in gates if not g.passed):
                return Gate(name=CANARY, passed=False, reason=f"canary {number}, {failed}")
        return Gate(name=CANARY, passed=True, reason=f"every gate held in each canary ({count})")

    def canary_trials(self) -> int:
        return 2 * self.rules.repeats * len(self._cases) * self.rules.canaries

    def trials_needed(self, pilot: PilotEstimate, room: float) -> int:
        return 2 * self.rules.repeats * len(self._cases) + super().trials_needed(pilot, room)

    def check_cases(self, spare: Set[str], *, needs_held_out: bool) -> None:
        super().check_cases(spare, needs_held_out=needs_held_out)
        if not (gate := thresholds.sample_size(self.rules, self._cases)).passed:
            setting = "promotionPolicy.minimumCases" if self.is_strict else "policy.minimum_cases"
            raise TooFewCases(f"there are {gate.reason}; add cases, or lower {setting}")

    @property
    def is_strict(self) -> bool:
        return self.rules.strict

    def _verdict(self, pairing: Pairing, title: str) -> Verdict:
        comparison = self._compare_all(pairing, self.rules.repeats, title)
        return thresholds.judge(self.rules, comparison, pairing.runner.run.cases)


class BenchmarkPolicy(Policy[Benchmark]):
    """Gates on the result files of another runner."""

    needs_results = True

    def judge(self, pairing: Pairing, inputs: VerdictInputs) -> Verdict:
        assert inputs.results, "a run without them ends before its verdict"
        versions = pairing.baseline.id, pairing.candidate.id
        return judge_files(*inputs.results, self.rules, versions=versions)


class PluginPolicy(Policy[PluginRules]):
    """A plug-in's gates on every case, beside regraft's own on harm. It can earn `measured`."""

    tries_first = False

    def judge(self, pairing: Pairing, inputs: VerdictInputs) -> Verdict:
        self._spend_error_budget(pairing)
        comparison = self._compare_all(pairing, self.rules.repeats, "Judging")
        strict = not comparison.noisy
        gates = [*self._own_gates(comparison), *integrity(comparison), *harm.guards(comparison)]
        gates.append(harm.precision(comparison, self.rules.maximum_control_loss, strict=strict))
        if self.rules.keep_solved:
            gates.append(harm.retention(comparison, strict=strict))
        return Verdict(
            gates=tuple(gates),
            lanes=statistics.lane_scores(comparison),
            estimate=statistics.estimate(comparison.lane(HELD_OUT)),
            evidence="measured" if all(gate.passed for gate in gates) else None,
        )

    def trials_needed(self, pilot: PilotEstimate, room: float) -> int:
        return 2 * self.rules.repeats * len(self._cases) + super().trials_needed(pilot, room)

    def check_cases(self, spare: Set[str], *, needs_held_out: bool) -> None:
        self._loaded()
        super().check_cases(spare, needs_held_out=needs_held_out)

    def _own_gates(self, comparison: Comparison) -> list[Gate]:
        plugin, made = self._loaded()
        pairs = [
            plugins.Pair(
                lane=str(pair.case.lane),
                slice=pair.case.slice,
                baseline=tuple(trial.score for trial in pair.baseline),
                candidate=tuple(trial.score for trial in pair.candidate),
            )
            for pair in comparison.pairs
        ]
        with plugin.running(Fault):
            gates = [
                Gate(
                    name=_plugin_text(gate.name),
                    passed=bool(gate.passed),
                    reason=_plugin_text(gate.reason),
                )
                for gate in made.judge(pairs)
            ]
            if not gates:
                raise ValueError("it gave no gate, which would let any candidate pass")
        return gates

    def _loaded(self) -> tuple[installed.Plugin, plugins.Policy]:
        rules = self.rules
        return installed.exact(
            "policy", rules.name, rules.distribution, rules.version, rules.options
        )


def _plugin_text(text: object) -> str:
    return canonical.encodable(canonical.clip(str(text), installed.MAX_MESSAGE_CHARACTERS))
