"""One conversation, turn by turn: the owner's message in, the answer out, and what that took.

Joins a conversation to what its agent adds to itself: tools, generations and notes.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass

from regraft.agent.generations.instance import FolderGeneration
from regraft.agent.generations.live import LiveGeneration
from regraft.agent.supervisor import watch
from regraft.agent.supervisor.body_runner import BodyRunner, Monitor, Stopped
from regraft.agent.supervisor.conversation_notes import ConversationNotes
from regraft.agent.supervisor.generation_requests import GenerationRequests
from regraft.agent.supervisor.owner import Hosts
from regraft.agent.supervisor.tool_requests import ToolRequests
from regraft.agent.tools import wasm
from regraft.agent.tools.broker import Broker, Reach
from regraft.errors import Fault, RegraftError, Unexplained
from regraft.gates.sentinel import Turn
from regraft.models.gateway import Call, Gateway
from regraft.models.messages import Request
from regraft.models.relay.session import Report, Terms
from regraft.sandbox.process import Json
from regraft.store import agent_events
from regraft.store.ledger import Account
from regraft.store.versions import short
from regraft.targets.mining.episodes import is_correction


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


@dataclass(frozen=True)
class Answer:
    text: str
    version: str


class Conversation:
    def __init__(self, runner: BodyRunner, account: Account, since: int) -> None:
        self._runner, self.account = runner, account
        self.dialogue = dialogue = runner.dialogue
        self._history, self.name = dialogue.history, dialogue.name
        self._gateway = Gateway(account, dialogue.owner)
        terms = dialogue.terms
        hosts = Hosts(dialogue.history, dialogue.owner, terms.allow_hosts, terms.max_level)
        self._terms = Terms(
            terms.max_calls, may_reach=hosts.may_reach, screen=dialogue.masks.screen
        )
        with dialogue.changed:
            ours = [t for t in dialogue.history.turns().values() if t.conversation == dialogue.name]
        self._context = ours[-1].context if ours else 0
        extensions = Extensions(runner, self._gateway)
        self.notes, self.generations = extensions.notes, extensions.generations
        self._asking = self._stopping = False
        self._monitor = Monitor(runner, since, self.generations.look)

    @property
    def panicked(self) -> bool:
        return self._monitor.panicked

    @property
    def context(self) -> float:
        """The share of the model's context that the last request took."""
        return self._context / self.dialogue.chosen.context_tokens

    def stop(self) -> None:
        """End the turn, from any thread."""
        with self.dialogue.changed:
            if self._asking:
                self._stopping = True
                self._runner.halt(Stopped("stopped"))

    def ask(self, text: str) -> Answer:
        """One turn. If it raises, the conversation can still go on."""
        self._asking, self._stopping = True, False
        try:
            self.notes.before_turn(text)
            answer = self._take_turn(text)
        finally:
            self._asking = False
            self._runner.look_around()
        self.generations.refresh()
        self.notes.after_turn()
        return answer

    def _take_turn(self, text: str) -> Answer:
        dialogue, runner = self.dialogue, self._runner
        with dialogue.changed:
            self._prepare(text)
            version = self._history.active_id()
            runner.ensure_body()  # it boots while the gateway does
        model = dialogue.chosen
        with self._gateway.session(model.profile, self._terms) as session, dialogue.changed:
            dialogue.session, dialogue.model, began = session, model.for_body(), time.monotonic()
            try:
                if not runner.halted:
                    dialogue.begin(text, self._signal(version))
                runner.run_turn()
            except KeyboardInterrupt:
                runner.halt(Stopped("stopped"))
            except RegraftError as error:
                runner.halt(error)
            finally:
                if runner.halted:
                    runner.wait_for_exits()
                dialogue.open, dialogue.session = False, None
        with dialogue.changed:
            return self._conclude(version, session.report, time.monotonic() - began)

    def close(self) -> None:
        with ExitStack() as last_steps:
            last_steps.callback(self._runner.look_around)  # once nothing of the agent's is running
            for part in (self.account, self._gateway, wasm, self._monitor, self.notes):
                last_steps.callback(part.close)
            last_steps.callback(self.generations.close, dispose=not self.panicked)
            with self.dialogue.changed:
                self._runner.halt(Stopped("the conversation ended"))
                self._runner.wait_for_exits()

    def _prepare(self, text: str) -> None:
        dialogue, history = self.dialogue, self._history
        if self.panicked:
            raise Stopped("ended by `regraft panic`")
        if self._stopping:
            raise Stopped("stopped")
        if trouble := self._monitor.disk_trouble():
            raise trouble
        last = next((e["n"] for e in reversed(dialogue.entries) if e["kind"] == "owner"), None)
        if is_correction(text.strip()) and f"{self.name}/{last}" in history.turns():
            history.record.append(
                agent_events.CORRECTED, f"{self.name}/{last}", time=history.clock()
            )
        dialogue.review()
        standings = watch.standings(history)
        dialogue.withheld = [name for name in standings if standings[name] in watch.WITHHELD]
        self._runner.new_turn()

    def _signal(self, version: str) -> str:
        """The root's line about the agent, which goes with each message of the owner's."""
        dialogue, spent = self.dialogue, self.account.spent()
        used = f"context {self.context:.0%}, spent {spent.brief()}"
        return f"version {short(version)}, level {dialogue.level}, {used}"

    def _compared_under(self) -> str:
        """The sentinel compares only turns that share this, since a dearer model or driver is no
        fault of a change to the body.
        """
        now, model = self.generations.snapshot(), str(self.dialogue.model["name"])
        if now.active and now.drives:
            return f"{model}, driven by {short(now.active.version)}"
        return model

    def _conclude(self, version: str, report: Report, seconds: float) -> Answer:
        dialogue, runner, done = self.dialogue, self._runner, self.dialogue.done or {}
        counts = [step.input_tokens for step in report.trajectory.steps if step.input_tokens]
        self._context = counts[-1] if counts else self._context
        text, failure = str(done.get("text") or ""), runner.halted
        if done.get("error") and not failure:
            failure = report.stopped_by or Fault(f"the agent gave up: {done['error']}")
        stopped = isinstance(failure, Stopped)
        outside = report.stopped_by and not isinstance(report.stopped_by, Unexplained)
        answered = bool(text.strip()) and not failure
        if dialogue.turn:
            turn = Turn(
                at=self._history.clock(),
                version=version,
                conversation=self.name,
                seconds=seconds,
                usd=report.model_usd,
                tokens=report.tokens,
                requests=report.calls,
                request_bytes=report.request_bytes,
                provider_errors=report.rejected,
                answered=None if stopped or (failure and outside) else answered,
                corrected=stopped,
                changed=runner.swap is not None,
                uses=tuple(sorted(dialogue.uses)),
                model=self._compared_under(),
                context=self._context,
            )
            self._history.add_turn(dialogue.turn, turn)
            dialogue.review()
        if failure:
            raise failure
        return Answer(text, self._history.active_id())
