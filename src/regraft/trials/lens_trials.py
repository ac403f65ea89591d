"""Tries a set of lenses on a fixture, as a review would use them on its files."""

import time
from typing import Any

from regraft import canonical
from regraft.config.plan import LensHarness
from regraft.errors import InputError
from regraft.files import Tree
from regraft.lenses import asking, lens
from regraft.lenses.code import Code
from regraft.lenses.leads import Look
from regraft.lenses.lens import Lens
from regraft.models.gateway import Call, Gateway
from regraft.models.messages import Reply, Request
from regraft.trial import Output


class LensTrials:
    """The baseline's lenses look at a file once, and both sides get what they found.

    So their noise can neither hide a new lens's false alarm nor pass for its gain.
    """

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._shared: dict[tuple[Lens, str], tuple[Look, list[Call]]] = {}

    def run(
        self, harness: LensHarness, tree: Tree, baseline: Tree, files: dict[str, str]
    ) -> Output:
        try:
            lenses, old = lens.in_tree(tree), set(lens.in_tree(baseline))
        except InputError as error:
            return Output("", failure=str(error))
        started, calls, failure = time.monotonic(), [], None
        found: dict[str, Any] = {"leads": [], "refused": 0}
        for code in (Code(path, text) for path, text in files.items()):
            for one in (one for one in lenses if one.is_for(code.path)):
                key = (one, canonical.digest([code.path, code.text]))
                seen, made = self._shared.get(key) or self._look(harness, one, code)
                if one in old:
                    self._shared[key] = seen, made
                else:
                    failure = failure or seen.failure
                calls += made
                found["refused"] += len(seen.refused)
                found["leads"] += [
                    {"lens": one.name, "path": code.path, "line": claim.line, "cwe": claim.cwe}
                    for claim in seen.claims
                ]
        usd, tokens = [call.usd for call in calls], [call.tokens for call in calls]
        return Output(
            *(found, True, failure, time.monotonic() - started),
            model_usd=None if None in usd else sum(filter(None, usd)),
            tokens=None if None in tokens else sum(filter(None, tokens)),
        )

    def _look(self, harness: LensHarness, one: Lens, code: Code) -> tuple[Look, list[Call]]:
        calls: list[Call] = []

        def ask(request: Request) -> Reply:
            calls.append(self._gateway.call(harness.model, request, "trial"))
            return calls[-1].reply

        return asking.look(ask, one, code), calls
