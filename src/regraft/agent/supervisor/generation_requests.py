"""Answers the body's requests about generations, and rolls back a driver that keeps failing."""

from dataclasses import asdict
from typing import Annotated

from pydantic import Field

from regraft.agent.generations.declarations import Move
from regraft.agent.generations.live import LiveGeneration
from regraft.agent.supervisor.dialogue import Name
from regraft.agent.supervisor.recorded_dialogue import RecordedDialogue
from regraft.agent.tools.failure import Failed, Halted
from regraft.sandbox.process import Json, request
from regraft.store.versions import short

MOST_FAILURES = 2  # in a row
MOST_REPEATS = 5  # at one more, the body would end the turn and blame the model
STEPS_FOR_A_CALL = 2  # of the driver, for each call of the model that a turn may make


class GenerationRequests:
    def __init__(self, dialogue: RecordedDialogue, live: LiveGeneration) -> None:
        self._dialogue, self._live = dialogue, live
        self._failures: list[int] = []  # each with its generation's ticket
        self._steps = ("", 0, 0)  # a turn, a ticket, and the steps taken under both
        self._repeated: tuple[Move, int] = (Move(), 0)

    @request
    def on_drive(self, step: Json) -> Json:
        dialogue, live = self._dialogue, self._live
        ticket = live.folder.ticket()
        steps = self._steps[2] + 1 if self._steps[:2] == (dialogue.turn, ticket) else 1
        self._steps = (dialogue.turn, ticket, steps)
        try:
            if steps > (most := STEPS_FOR_A_CALL * dialogue.terms.max_calls):
                raise Failed(f"the driver did not end the turn in {most} steps")
            move = live.drive(step, dialogue.still_wanted())
            goes_on = move.calls or (move.tell and step.get("answer"))
            again = goes_on and steps > 1 and move == self._repeated[0]
            self._repeated = (move, self._repeated[1] + 1 if again else 1)
            if self._repeated[1] > MOST_REPEATS:
                raise Failed(f"the driver made the same move over {MOST_REPEATS} times in a row")
        except Failed as failure:
            if not isinstance(failure, Halted):
                self._fail(ticket, failure)
            return {}
        self._failures = []
        return dict(dialogue.masks.hide(move.model_dump(exclude_defaults=True)))

    @request
    def on_submit_generation(
        self, label: Name, providers: Annotated[dict[Name, str], Field(max_length=100)]
    ) -> Json:
        dialogue = self._dialogue
        dialogue.check_may_extend()
        sources = {name: text.encode(errors="replace") for name, text in providers.items()}
        version = self._live.submit(label, sources, dialogue.turn, dialogue.still_wanted())
        return {"result": f"Generation {short(version.id)} is active."}

    @request
    def on_show_generation(self) -> Json:
        snapshot = self._live.settled(self._dialogue.still_wanted())
        active = self._live.folder.active()
        files = active.files if active else {}
        shown = {key: value for key, value in asdict(snapshot).items() if key != "contributions"}
        sources = {path: file.data.decode(errors="replace") for path, file in files.items()}
        errors = [one.error for one in snapshot.contributions if one.error]
        return {"result": shown | {"view_errors": errors, "sources": sources}}

    @request
    def on_roll_back_generation(self) -> Json:
        self._dialogue.check_may_extend()
        self._live.roll_back("the agent rolled it back")
        return self._now()

    @request
    def on_disable_generation(self) -> Json:
        self._dialogue.check_may_extend()
        self._live.disable(self._dialogue.turn)
        return self._now()

    def _now(self) -> Json:
        now = self._live.settled(self._dialogue.still_wanted())
        active = f"Generation {now.active.label!r}" if now.active else "No generation"
        return {"result": f"{active} is active. {now.error or ''}".strip()}

    def _fail(self, ticket: int, failure: Failed) -> None:
        dialogue = self._dialogue
        self._failures.append(ticket)
        with dialogue.changed:
            told = f"The built-in driver took a step, since {failure}"
            is_active = ticket == self._live.folder.ticket()
            if is_active and self._failures.count(ticket) >= MOST_FAILURES:
                self._live.roll_back(str(failure)[:500])
                told = f"The generation was rolled back, since {failure}"
                dialogue.notices.append(told)
        dialogue.owner.warn(told)
