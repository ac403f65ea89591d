"""Tries a set of lenses on a fixture, as a review would use them on its files."""

import time
from functools import partial
from typing import Any

from regraft import canonical
from regraft.config.plan import LensHarness
from regraft.errors import InputError
from regraft.files import Tree
from regraft.lenses import asking, lens
from regraft.lenses.code import Code
from regraft.lenses.lens import Lens
from regraft.models.gateway import Call, Gateway
from regraft.models.messages import Reply, Request
from regraft.settings import Settings
from regraft.store.answers import Answers
from regraft.trial import Output

BASELINE_LOOKS = 2


class _Seen(Settings):
    leads: list[tuple[int, str | None]]  # each one's line and CWE
    refused: int
    failure: str | None
    usd: list[float | None]
    tokens: list[int | None]


class LensTrials:
    """The baseline's lenses look at a file twice in a run, and both sides get all that they found.

    So their noise cannot hide a new lens's false alarm, and what they ever caught is not its gain.
    """

    def __init__(self, gateway: Gateway, answers: Answers) -> None:
        self._gateway, self._answers = gateway, answers

    def run(
        self, harness: LensHarness, tree: Tree, baseline: Tree, files: dict[str, str]
    ) -> Output:
        try:
            lenses, old = lens.in_tree(tree), set(lens.in_tree(baseline))
        except InputError as error:
            return Output("", failure=str(error))
        started, looks, leads = time.monotonic(), [], []
        for code in (Code(path, text) for path, text in files.items()):
            for one in (one for one in lenses if one.is_for(code.path)):
                looks.append(seen := self._look(harness, one, code, shared=one in old))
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

    def _look(self, harness: LensHarness, one: Lens, code: Code, *, shared: bool) -> _Seen:
        look = partial(self._ask, harness, one, code, BASELINE_LOOKS if shared else 1)
        about = canonical.digest([code.path, code.text])
        return _Seen.model_validate(self._answers.once(one.name, about, look) if shared else look())

    def _ask(self, harness: LensHarness, one: Lens, code: Code, times: int) -> Any:
        calls: list[Call] = []

        def ask(request: Request) -> Reply:
            calls.append(self._gateway.call(harness.model, request, "trial"))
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
