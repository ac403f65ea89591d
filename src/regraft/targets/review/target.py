"""The target for lenses: applies them to a fixture as a review would, and grades the leads."""

import time
from functools import partial
from typing import Any, ClassVar, Literal

from regraft import canonical
from regraft.cases.case import Case, Task
from regraft.engine.target import Target
from regraft.engine.trials.env import TrialEnv
from regraft.errors import InputError
from regraft.models.gateway import Call, Gateway
from regraft.models.messages import Reply, Request
from regraft.models.profile import ModelProfile
from regraft.settings import Settings
from regraft.store.steps import Answers
from regraft.store.versions import Version
from regraft.targets.review import asking, lens
from regraft.targets.review.leads import Code
from regraft.targets.review.lens import Lens
from regraft.trial import Output
from regraft.wording import counted

EXCERPT_CHARACTERS = 700

BASELINE_REPEATS = 2


def grade(files: dict[str, str], expected: dict[str, Any], found: Any) -> tuple[float, str]:
    """Scores the leads found in a fixture. Returns (score, feedback).

    `expected` is empty for clean code, or has the fault's `cwe`, `path` and `lines`. The lenses
    never see it.
    """
    if not expected:
        # Each false alarm lowers the score, or one from an old lens would hide those from a new
        # one.
        alarms = len(found["leads"]) + found["refused"]
        return 1 / (1 + alarms), f"{counted(alarms, 'lead')} in clean code" if alarms else ""
    cwe, path, (first, last) = expected["cwe"], expected["path"], expected["lines"]
    at_fault = [
        one for one in found["leads"] if one["path"] == path and first <= one["line"] <= last
    ]
    if any(lead["cwe"] == cwe for lead in at_fault):
        return 1.0, ""
    code = Code(path, files[path])
    problem = "has a lead, but not as" if at_fault else "has no lead, and is"
    return (
        0.0,
        f"{code.listing(code.around(first, EXCERPT_CHARACTERS))}\nLine {first} {problem} {cwe}",
    )


class _LensTrial(Settings):
    """What one lens found in one file, and what that cost. Its fields are stored."""

    leads: list[tuple[int, str | None]]  # each one's line and CWE
    refused: int
    failure: str | None
    usd: list[float | None]
    tokens: list[int | None]


class LensTarget(Target):
    """Has a model apply each of the version's lenses to each file of the input.

    In a run, each of the baseline's lenses is applied to a file twice, and both sides share all
    that it found. So the old lenses' noise cannot hide a new lens's false alarm, and what they
    caught is not its gain.
    """

    kind: Literal["lenses"] = "lenses"
    model: ModelProfile

    cases_are_code: ClassVar[bool] = True

    def run(self, version: Version, value: Any, task: Task | None, env: TrialEnv) -> Output:
        tree, baseline = version.files, env.baseline_files
        try:
            lenses, old = lens.in_tree(tree), set(lens.in_tree(baseline))
        except InputError as error:
            return Output("", failure=str(error))
        started, results, leads = time.monotonic(), [], []
        for code in (Code(path, text) for path, text in value.items()):
            for one in (one for one in lenses if one.is_for(code.path)):
                results.append(result := self._apply_lens(env, one, code, shared=one in old))
                where = {"lens": one.name, "path": code.path}
                leads += [{**where, "line": line, "cwe": cwe} for line, cwe in result.leads]
        failures = (result.failure for result in results if result.failure)
        usd = [cost for result in results for cost in result.usd]
        tokens = [count for result in results for count in result.tokens]
        return Output(
            {"leads": leads, "refused": sum(result.refused for result in results)},
            is_json=True,
            # Only a candidate fails: gates excuse a failure on both sides, which could hide much.
            failure=next(failures, None) if tree != baseline else None,
            seconds=time.monotonic() - started,
            model_usd=None if None in usd else sum(filter(None, usd)),
            tokens=None if None in tokens else sum(filter(None, tokens)),
        )

    def grade(self, case: Case, output: Output) -> tuple[float, str]:
        return grade(case.input, case.expected, output.value)

    @property
    def called_model(self) -> ModelProfile:
        return self.model

    def _apply_lens(self, env: TrialEnv, one: Lens, code: Code, *, shared: bool) -> _LensTrial:
        """Applies a lens. A `shared` one is the baseline's, whose result is stored for the run."""
        ask = partial(self._ask, env.gateway, one, code, BASELINE_REPEATS if shared else 1)
        about = canonical.digest([code.path, code.text])
        answers = Answers(env.store, env.run.id, among=[env.run.id])
        return _LensTrial.model_validate(answers.once(one.name, about, ask) if shared else ask())

    def _ask(self, gateway: Gateway, one: Lens, code: Code, times: int) -> Any:
        calls: list[Call] = []

        def ask(request: Request) -> Reply:
            calls.append(gateway.call(self.model, request, "trial"))
            return calls[-1].reply

        results = [asking.apply_lens(ask, one, code) for _ in range(times)]
        answered = any(not result.failure for result in results)
        return _LensTrial(
            leads=list(dict.fromkeys((c.line, c.cwe) for result in results for c in result.claims)),
            refused=max(len(result.refused) for result in results),
            failure=None if answered else f"{one.name}: {results[0].failure}",
            usd=[call.usd for call in calls],
            tokens=[call.tokens for call in calls],
        ).model_dump(mode="json")
