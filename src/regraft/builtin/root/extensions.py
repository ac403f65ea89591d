"""Joins a conversation to what its agent adds to itself: tools, generations and notes."""

from regraft.broker.calls import Broker, Reach
from regraft.builtin.generations.folder import FolderGeneration
from regraft.builtin.generations.live import LiveGeneration
from regraft.builtin.root.body_runner import BodyRunner
from regraft.builtin.root.conversation_notes import ConversationNotes
from regraft.builtin.root.generation_requests import GenerationRequests
from regraft.builtin.root.tool_requests import ToolRequests
from regraft.models.gateway import Call, Gateway
from regraft.models.messages import Request
from regraft.sandbox.resident import Json


class Extensions:
    def __init__(self, runner: BodyRunner, gateway: Gateway) -> None:
        dialogue, sandboxes, limits = runner.dialogue, runner.sandboxes, runner.dialogue.terms.tools

        def ask(request: Request) -> Call:
            sandboxes.share()  # the tool may have come across new secrets
            profile = dialogue.chosen.profile
            return dialogue.masks.around(lambda sent: gateway.call(profile, sent, "tool"), request)

        reach = Reach(ask, sandboxes.share, dialogue.terms.secret)
        folder = FolderGeneration(dialogue.history.store, sandboxes.workspace)
        warn = dialogue.owner.warn
        self.generations = LiveGeneration(
            folder, Broker(limits, reach), dialogue.name, warn, dialogue.masks.hide
        )
        self.notes = ConversationNotes(dialogue, sandboxes, gateway)
        self._tools = ToolRequests(dialogue, Broker(limits, reach), self.notes)
        generations = GenerationRequests(dialogue, self.generations)
        dialogue.handlers += [self._tools, generations, self.notes]
        dialogue.additions = self._for_a_step
        runner.stop_callbacks += [self._tools.stop, self.generations.stop, self.notes.stop]

    def _for_a_step(self) -> Json:
        tools, driven = self._tools.offered(), self.generations.may_drive()
        return {"tools": tools, "driven": driven, "notes": self.notes.prompt}
