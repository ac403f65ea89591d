"""Answers the body's requests about the tools that it writes."""

import base64
from functools import cache
from typing import Annotated, Any

from pydantic import Field

from regraft.broker import steps
from regraft.broker.calls import Broker
from regraft.broker.failure import Failed
from regraft.broker.program import Program
from regraft.cases.case import Case
from regraft.config.problems import validated
from regraft.config.project import Consent
from regraft.errors import InputError
from regraft.release import additions
from regraft.root.dialogue import Name, Words
from regraft.root.kept import Kept
from regraft.root.learning import Learning
from regraft.root.proof import Judging
from regraft.sandbox.resident import Json, request
from regraft.settings import Settings
from regraft.store.versions import short
from regraft.tools import evolving, shelf
from regraft.tools.calling import Caller

MOST_CASES = 2000


class Example(Settings):
    input: Any
    expected: Any


class Toolbox:
    def __init__(self, kept: Kept, broker: Broker, learning: Learning) -> None:
        self._kept, self._broker, self._store = kept, broker, kept.history.store
        self._caller = Caller(self._store, broker)
        self._learning = learning
        self._warn = cache(kept.owner.warn)  # each thing once
        self._evolving: Judging | None = None  # the last run

    def offered(self) -> list[Json]:
        made = shelf.harnesses(self._store, self._warn)
        found = {name: (tool.description, tool.parameters) for name, tool in made.items()}
        for name, note in self._learning.tools.items():
            found.setdefault(name, (note.text, shelf.steps_schema(note.steps or ())))
        return [
            {"name": name, "description": description, "schema": schema}
            for name, (description, schema) in found.items()
            if name not in self._kept.withheld
        ]

    def stop(self) -> None:
        self._broker.stop()
        if self._evolving:
            self._evolving.stop()

    @request
    def on_call_tool(self, name: Name, arguments: Json) -> Json:
        kept = self._kept
        if name in kept.withheld:
            raise InputError(f"{name} is archived or quarantined")
        with kept.changed:
            is_made = additions.active(self._store, additions.TOOL + name)
        if not is_made and (note := self._learning.tools.get(name)):
            return {"result": self._follow(name, note.steps or (), arguments)}
        _, result = self._caller.call(name, arguments, kept.turn, kept.still_wanted())
        return {"result": result}

    @request
    def on_make_tool(self, source: str, encoded: bool = False, **fields: Any) -> Json:
        self._kept.may_extend()
        try:
            data = base64.b64decode(source) if encoded else source.encode()
        except ValueError as error:
            raise InputError(f"the source cannot be read: {error}") from None
        given = validated(shelf.Submission, fields | {"source": data}, "make_tool")
        wanted = self._kept.still_wanted()
        version = shelf.submit(self._store, self._broker, given, self._kept.turn, wanted)
        self._kept.withheld = [name for name in self._kept.withheld if name != given.name]
        return {"result": f"{given.name} is now version {short(version.id)}. You can call it."}

    @request
    def on_list_tools(self) -> Json:
        with self._kept.changed:
            rows = shelf.listing(self._store)
        return {"result": [row | {"version": short(row["version"])} for row in rows]}

    @request
    def on_show_tool(self, name: Name) -> Json:
        program = Program.of(shelf.find(self._store, name))
        return {"result": program.source[: 2**18].decode(errors="replace")}

    @request
    def on_roll_back_tool(self, name: Name) -> Json:
        self._kept.may_extend()
        now = shelf.roll_back(self._store, name, "the agent rolled it back")
        return {"result": f"{name} is version {short(now)} again." if now else "It is gone."}

    @request
    def on_remove_tool(self, name: Name) -> Json:
        self._kept.may_extend()
        shelf.remove(self._store, name, self._kept.turn)
        return {"result": "It is gone."}

    @request
    def on_evolve_tool(
        self,
        name: Name,
        cases: Annotated[list[Example], Field(max_length=MOST_CASES)],
        objective: Words = "",
    ) -> Json:
        """The agent knows its own cases, so they can measure a gain but never prove one."""
        kept, wanted = self._kept, self._kept.still_wanted()
        kept.may_extend()
        project = evolving.project(
            self._store,
            shelf.find(self._store, name),
            [Case(str(at), one.input, one.expected) for at, one in enumerate(cases, 1)],
            kept.chosen.profile,
            objective=objective,
            policy=evolving.MEASURED,
            budget=kept.terms.proof_budget,
            consent=Consent(source_access=True, auto_promote=True),
        )
        with kept.changed:
            if not wanted():
                raise InputError("you have been stopped")
            evolving_now = self._evolving = Judging(kept.owner)
        outcome = evolving_now.judge(project)
        kept.owner.note(f"Evolving {name}: {outcome.name.replace('_', ' ')} ({outcome.reason}).")
        told = outcome.as_json()
        shown = {key: told[key] for key in ("outcome", "reason", "evidence", "lanes", "failure")}
        return {"result": shown | {"active": short(outcome.active)}}

    def _follow(self, name: str, lent: steps.Steps, arguments: Json) -> Any:
        """The steps of an active note."""
        try:
            result = steps.run(lent, arguments)
        except Failed as failure:
            self._learning.used(name, False, arguments)
            raise InputError(f"{name} {failure}") from None
        self._learning.used(name, True, arguments)
        return result
