"""Tries a set of lenses on a fixture, as a review would use them on its files.

Scores what lenses found in a fixture. The answer is never in their reach.
"""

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

BASELINE_LOOKS = 2


def grade(files: dict[str, str], expected: dict[str, Any], found: Any) -> tuple[float, str]:
    """`expected` is empty for clean code, or has the fault's `cwe`, `path` and `lines`."""
    if not expected:
        # Each false alarm counts, or one by another lens would hide those of a new one.
        alarms = len(found["leads"]) + found["refused"]
        return 1 / (1 + alarms), f"{counted(alarms, 'lead')} in clean code" if alarms else ""
    cwe, path, (first, last) = expected["cwe"], expected["path"], expected["lines"]
    there = [one for one in found["leads"] if one["path"] == path and first <= one["line"] <= last]
    if any(lead["cwe"] == cwe for lead in there):
        return 1.0, ""
    code = Code(path, files[path])
    slip = "has a lead, but not as" if there else "has no lead, and is"
    return 0.0, f"{code.listing(code.around(first, EXCERPT_CHARACTERS))}\nLine {first} {slip} {cwe}"


class _Seen(Settings):
    leads: list[tuple[int, str | None]]  # each one's line and CWE
    refused: int
    failure: str | None
    usd: list[float | None]
    tokens: list[int | None]


class LensTarget(Target):
    """A model looks at each file of the input through each of the version's lenses.

    The baseline's lenses look at a file twice in a run, and both sides get all that they found.

    So their noise cannot hide a new lens's false alarm, and what they ever caught is not its gain.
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
        started, looks, leads = time.monotonic(), [], []
        for code in (Code(path, text) for path, text in value.items()):
            for one in (one for one in lenses if one.is_for(code.path)):
                looks.append(seen := self._look(env, one, code, shared=one in old))
                where = {"lens": one.name, "path": code.path}
                leads += [{**where, "line": line, "cwe": cwe} for line, cwe in seen.leads]
        failures = (seen.failure for seen in looks if seen.failure)
        usd = [cost for seen in looks for cost in seen.usd]
        tokens = [count for seen in looks for count in seen.tokens]
        return Output(
            {"leads": leads, "refused": sum(seen.refused for seen in looks)},
            is_json=True,
            # Only the candidate's: gates excuse a failure on both sides, which may hide much.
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

    def _look(self, env: TrialEnv, one: Lens, code: Code, *, shared: bool) -> _Seen:
        look = partial(self._ask, env.gateway, one, code, BASELINE_LOOKS if shared else 1)
        about = canonical.digest([code.path, code.text])
        answers = Answers(env.store, env.run.id, among=[env.run.id])
        return _Seen.model_validate(answers.once(one.name, about, look) if shared else look())

    def _ask(self, gateway: Gateway, one: Lens, code: Code, times: int) -> Any:
        calls: list[Call] = []

        def ask(request: Request) -> Reply:
            calls.append(gateway.call(self.model, request, "trial"))
            return calls[-1].reply

        looks = [asking.look(ask, one, code) for _ in range(times)]
        answered = any(not look.failure for look in looks)
        return _Seen(
            leads=list(dict.fromkeys((c.line, c.cwe) for look in looks for c in look.claims)),
            refused=max(len(look.refused) for look in looks),
            failure=None if answered else f"{one.name}: {looks[0].failure}",
            usd=[call.usd for call in calls],
            tokens=[call.tokens for call in calls],
        ).model_dump(mode="json")
