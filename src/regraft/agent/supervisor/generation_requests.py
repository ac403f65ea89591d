"""Answers the body's requests about generations, and rolls back a driver that keeps failing."""

from dataclasses import asdict
from typing import Annotated

from pydantic import Field

from regraft.agent.generations.declarations import DriverMove
from regraft.agent.generations.live import LiveGeneration
from regraft.agent.supervisor.dialogue import Name
from regraft.agent.supervisor.recorded_dialogue import RecordedDialogue
from regraft.agent.tools.failure import ToolFailed, ToolStopped
from regraft.sandbox.process import Json, request
from regraft.store.versions import short

MAX_FAILURES = 2  # in a row, before the generation is rolled back
MAX_REPEATS = 5  # with one more, the body would end the turn and blame the model
STEPS_PER_CALL = 2  # driver steps allowed for each of a turn's `max_calls`


class GenerationRequests:
    """Answers the requests `drive` and `*_generation`, and counts a driver's failures."""

    def __init__(self, dialogue: RecordedDialogue, live: LiveGeneration) -> None:
        self._dialogue, self._live = dialogue, live
        self._failures: list[int] = []  # the generation's ticket at each failure
        self._steps, self._counted_for = 0, ("", 0)  # the count restarts with a turn or a ticket
        self._last_move, self._repeats = DriverMove(), 0

    @request
    def on_drive(self, step: Json) -> Json:
        dialogue, live = self._dialogue, self._live
        ticket = live.folder.ticket()
        if self._counted_for != (dialogue.turn, ticket):
            self._steps, self._counted_for = 0, (dialogue.turn, ticket)
        steps = self._steps = self._steps + 1
        try:
            if steps > (limit := STEPS_PER_CALL * dialogue.settings.max_calls):
                raise ToolFailed(f"the driver did not end the turn in {limit} steps")
            move = live.drive(step, dialogue.still_wanted())
            goes_on = move.calls or (move.tell and step.get("answer"))
            again = goes_on and steps > 1 and move == self._last_move
            self._last_move, self._repeats = move, self._repeats + 1 if again else 1
            if self._repeats > MAX_REPEATS:
                raise ToolFailed(f"the driver made the same move over {MAX_REPEATS} times in a row")
        except ToolFailed as failure:
            if not isinstance(failure, ToolStopped):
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
        return self._active_result()

    @request
    def on_disable_generation(self) -> Json:
        self._dialogue.check_may_extend()
        self._live.disable(self._dialogue.turn)
        return self._active_result()

    def _active_result(self) -> Json:
        now = self._live.settled(self._dialogue.still_wanted())
        active = f"Generation {now.active.label!r}" if now.active else "No generation"
        return {"result": f"{active} is active. {now.error or ''}".strip()}

    def _fail(self, ticket: int, failure: ToolFailed) -> None:
        dialogue = self._dialogue
        self._failures.append(ticket)
        with dialogue.changed:
            message = f"The built-in driver took a step, since {failure}"
            is_active = ticket == self._live.folder.ticket()
            if is_active and self._failures.count(ticket) >= MAX_FAILURES:
                self._live.roll_back(str(failure)[:500])
                message = f"The generation was rolled back, since {failure}"
                dialogue.notices.append(message)
        dialogue.owner.warn(message)
