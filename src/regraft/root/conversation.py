"""One conversation, turn by turn: the owner's message in, the answer out, and what that took."""

import time
from contextlib import ExitStack
from dataclasses import dataclass

from regraft.broker import component
from regraft.errors import Fault, RegraftError, Unexplained
from regraft.gates.use.facts import Turn
from regraft.learn.episodes import is_correction
from regraft.models.gateway import Gateway
from regraft.models.relay.session import Report, Terms
from regraft.root import watch
from regraft.root.extensions import Extensions
from regraft.root.keeper import Keeper, Stopped
from regraft.root.owner import Hosts
from regraft.root.patrol import Patrol
from regraft.store.ledger import Account
from regraft.store.versions import short


@dataclass(frozen=True)
class Answer:
    text: str
    version: str


class Conversation:
    def __init__(self, keeper: Keeper, account: Account, since: int) -> None:
        self._keeper, self.account = keeper, account
        self.kept = kept = keeper.kept
        self._history, self.name = kept.history, kept.name
        self._gateway = Gateway(account, kept.owner)
        hosts = Hosts(kept.history, kept.owner, kept.terms.allow_hosts, kept.terms.max_level)
        self._terms = Terms(kept.terms.max_calls, may_reach=hosts.may_reach)
        with kept.changed:
            ours = [t for t in kept.history.turns().values() if t.conversation == kept.name]
        self._context = ours[-1].context if ours else 0
        extensions = Extensions(keeper, self._gateway)
        self.learning, self.generations = extensions.learning, extensions.generations
        self._asking = self._stopping = False
        self._patrol = Patrol(keeper, since, self.generations.look)

    @property
    def panicked(self) -> bool:
        return self._patrol.panicked

    @property
    def context(self) -> float:
        """The share of the model's context that the last request took."""
        return self._context / self.kept.chosen.context_tokens

    def stop(self) -> None:
        """End the turn, from any thread."""
        with self.kept.changed:
            if self._asking:
                self._stopping = True
                self._keeper.halt(Stopped("stopped"))

    def ask(self, text: str) -> Answer:
        """One turn. If it raises, the conversation can still go on."""
        self._asking, self._stopping = True, False
        try:
            self.learning.before_turn(text)
            answer = self._take_turn(text)
        finally:
            self._asking = False
        self.generations.refresh()
        self.learning.after_turn()
        return answer

    def _take_turn(self, text: str) -> Answer:
        kept, keeper = self.kept, self._keeper
        with kept.changed:
            self._prepare(text)
            version = self._history.active_id()
            keeper.provide()  # it boots while the gateway does
        with self._gateway.session(kept.chosen.profile, self._terms) as session, kept.changed:
            kept.session, kept.model, began = session, kept.chosen.for_body(), time.monotonic()
            try:
                if not keeper.halted:
                    kept.begin(text, self._signal(version))
                keeper.see_through()
            except KeyboardInterrupt:
                keeper.halt(Stopped("stopped"))
            except RegraftError as error:
                keeper.halt(error)
            finally:
                if keeper.halted:
                    keeper.clear()
                kept.open, kept.session = False, None
        with kept.changed:
            return self._conclude(version, session.report, time.monotonic() - began)

    def close(self) -> None:
        with ExitStack() as last_steps:
            for part in (self.account, self._gateway, component, self._patrol, self.learning):
                last_steps.callback(part.close)
            last_steps.callback(self.generations.close, dispose=not self.panicked)
            with self.kept.changed:
                self._keeper.halt(Stopped("the conversation ended"))
                self._keeper.clear()

    def _prepare(self, text: str) -> None:
        kept, history = self.kept, self._history
        if self.panicked:
            raise Stopped("ended by `regraft panic`")
        if self._stopping:
            raise Stopped("stopped")
        if trouble := self._patrol.disk_trouble():
            raise trouble
        last = next((e["n"] for e in reversed(kept.entries) if e["kind"] == "owner"), None)
        if is_correction(text.strip()) and f"{self.name}/{last}" in history.turns():
            history.note("corrected", f"{self.name}/{last}")
        kept.review()
        standings = watch.standings(history)
        kept.withheld = [name for name in standings if standings[name] in watch.WITHHELD]
        self._keeper.new_turn()

    def _signal(self, version: str) -> str:
        kept, spent = self.kept, self.account.spent()
        used = f"context {self.context:.0%}, spent {spent.brief()}"
        return f"version {short(version)}, level {kept.level}, {used}"

    def _compared_under(self) -> str:
        """What a driver costs, like what a model does, is no fault of a change to the body."""
        now, model = self.generations.snapshot(), str(self.kept.model["name"])
        if now.active and now.drives:
            return f"{model}, driven by {short(now.active.version)}"
        return model

    def _conclude(self, version: str, report: Report, seconds: float) -> Answer:
        kept, keeper, done = self.kept, self._keeper, self.kept.done or {}
        counts = [step.input_tokens for step in report.trajectory.steps if step.input_tokens]
        self._context = counts[-1] if counts else self._context
        text, failure = str(done.get("text") or ""), keeper.halted
        if done.get("error") and not failure:
            failure = report.stopped_by or Fault(f"the agent gave up: {done['error']}")
        stopped = isinstance(failure, Stopped)
        outside = report.stopped_by and not isinstance(report.stopped_by, Unexplained)
        answered = bool(text.strip()) and not failure
        if kept.turn:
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
                changed=keeper.swap is not None,
                uses=tuple(sorted(kept.uses)),
                model=self._compared_under(),
                context=self._context,
            )
            self._history.add_turn(kept.turn, turn)
            kept.review()
        if failure:
            raise failure
        return Answer(text, self._history.active_id())
