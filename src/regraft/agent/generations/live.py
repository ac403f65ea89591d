"""Keeps a conversation on its folder's generation, and takes the owner's input to it."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

from regraft.agent.generations import declarations
from regraft.agent.generations.declarations import (
    COMMAND,
    Contribution,
    Provider,
    Response,
    Snapshot,
    Value,
    as_setting,
)
from regraft.agent.generations.instance import (
    FolderGeneration,
    Instance,
    States,
    Wanted,
    checked,
    named,
)
from regraft.agent.tools.broker import Broker
from regraft.agent.tools.failure import Failed, Halted
from regraft.errors import Fault, InputError, RegraftError
from regraft.store import agent_events
from regraft.store.versions import Version

SECONDS_TO_CLOSE = 2


class LiveGeneration:
    """Threads may share it. One call or replacement goes on at a time, which is the checkpoint."""

    def __init__(
        self,
        folder: FolderGeneration,
        broker: Broker,
        conversation: str,
        warn: Callable[[str], None],
        redact: Callable[[States], States] = dict,
    ) -> None:
        self._redact = redact  # a provider may keep what it has read in the folder
        self.folder, self._broker, self._name = folder, broker, conversation
        self._warn = lru_cache(1)(warn)  # an outage is met again at each step
        self._store = store = folder.store
        self._states: States = {}
        with store.db.lock:
            if kept := store.record.last(agent_events.GENERATION_STATE, subject=conversation):
                try:
                    self._states = store.blobs.get_json(kept.body["digest"])["states"]
                except Fault as damage:
                    warn(f"The generation starts without its state: {damage}")
        self._checkpoint = threading.RLock()
        self._instance: Instance | None = None
        self._snapshot = Snapshot()
        self._seen = 0  # the last ticket that `look` has acted on
        self._interrupted = self._closed = False
        self._stops = self._stops_before = 0  # so far, and before the work at the checkpoint
        self._due = threading.Event()
        self._follower: threading.Thread | None = None

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def look(self) -> None:
        """Follow a change on the record, and stop any call of the generation that it retired."""
        with self._store.db.lock:
            if (ticket := self.folder.ticket()) not in (self._seen, self._snapshot.ticket):
                self._seen = ticket
                self._broker.stop()
                self.refresh()

    def refresh(self) -> None:
        """Bring the generation and its views up to date, in another thread."""
        with self._store.db.lock:
            if self.folder.ticket() and not self._closed:
                self._due.set()
                if not self._follower:
                    self._follower = threading.Thread(target=self._follow, daemon=True)
                    self._follower.start()

    def stop(self) -> None:
        """Ends the call in flight, and with it those that were to follow, or that wait for it."""
        self._stops += 1
        self._broker.stop()

    def close(self, *, dispose: bool) -> None:
        self._closed = True
        self._due.set()
        self._broker.stop()
        if self._follower:
            self._follower.join()
        give_up = time.monotonic() + SECONDS_TO_CLOSE
        timer = threading.Timer(SECONDS_TO_CLOSE, self._broker.stop)
        with self._checkpoint:
            if self._instance and dispose:
                timer.start()
                self._instance.dispose(lambda: time.monotonic() < give_up)
                timer.cancel()

    def submit(
        self, label: str, sources: Mapping[str, bytes], group: str, wanted: Wanted
    ) -> Version:
        """Until it is published, a failure changes nothing."""
        version = self.folder.put(label, sources)
        with self._at_checkpoint(wanted) as wanted:
            if self._instance and self._instance.version.id == version.id:
                return version
            try:
                new, contributions = self._prepare(version, wanted)
            except Halted as halt:
                raise Fault(f"the generation could not be prepared: {halt}") from None
            except Failed as failure:
                raise InputError(f"the generation was refused: {failure}") from None
            with self._store.transaction():
                if in_time := wanted():
                    self.folder.activate(version, group)
                    old = self._publish(self.folder.ticket(), new, contributions)
            self._dispose(old if in_time else new)
            if not in_time:
                raise InputError("the generation was changed or stopped meanwhile; submit it again")
        return version

    def roll_back(self, reason: str = "the owner rolled it back") -> None:
        """It is on the record first, so that no generation's code can hold it up."""
        self.folder.roll_back(reason)
        self.look()

    def disable(self, group: str | None = None) -> None:
        self.folder.disable(group or f"owner-{self.folder.ticket()}")
        self.look()

    def trust(self, granted: bool) -> None:
        self.folder.trust(granted)
        self.look()

    def settled(self, wanted: Wanted = lambda: True) -> Snapshot:
        """Like `snapshot`, but it waits for a replacement that is due."""
        with self._at_checkpoint(wanted):
            return self._snapshot

    def command(self, ticket: int, provider: str, name: str, text: str) -> Response:
        with self._input(ticket, provider) as (instance, owner, wanted):
            if name not in owner.commands:
                raise InputError(f"{provider} has no command {name!r}")
            try:
                output = instance.call(owner, COMMAND + name, wanted, text=text)
                output = {"text": output} if isinstance(output, str) else output or {}
                return checked(Response, output, f"{provider}'s command {name}")
            except Failed as failure:
                raise InputError(str(failure)) from None

    def set(self, ticket: int, provider: str, name: str, value: Value) -> None:
        with self._input(ticket, provider) as (_, owner, _):
            if name not in owner.settings:
                raise InputError(f"{provider} has no setting {name!r}")
            self.folder.set(owner, name, as_setting(name, owner.settings[name], value))

    def may_drive(self) -> bool:
        """Without waiting. While a replacement is due, only `drive` can tell."""
        behind = self._interrupted or self._snapshot.ticket != self.folder.ticket()
        return behind or self._snapshot.drives

    def drive(self, step: dict[str, Any], wanted: Wanted) -> declarations.Move:
        """Raises `Failed` if the driver fails."""
        with self._at_checkpoint(wanted) as wanted:
            if not (self._instance and (driver := self._instance.graph.driver)):
                return declarations.Move()
            output = self._instance.call(driver, "drive", wanted, step=step)
            self._keep(self._instance.states)
            return checked(declarations.Move, output or {}, f"{driver.name}'s drive")

    @contextmanager
    def _input(self, ticket: int, provider: str) -> Iterator[tuple[Instance, Provider, Wanted]]:
        def check() -> None:
            if ticket != self.folder.ticket():
                raise InputError("that was meant for a generation which has been replaced since")

        check()  # also before the wait for a checkpoint
        with self._at_checkpoint(lambda: True) as wanted:
            check()
            providers = self._instance.graph.providers if self._instance else ()
            if not (owner := next((one for one in providers if one.name == provider), None)):
                raise InputError(f"there is no provider {provider!r}")
            assert self._instance
            yield self._instance, owner, wanted
            self._keep(self._instance.states)
            self._draw(wanted)

    @contextmanager
    def _at_checkpoint(self, outer: Wanted) -> Iterator[Wanted]:
        """Hold the checkpoint, with the record's generation. Gives whether work is still wanted."""
        stops = self._stops
        with self._checkpoint:
            self._stops_before = stops
            with self._store.db.lock:
                ticket = self._seen = self.folder.ticket()

            def wanted() -> bool:
                return self._may_go_on() and outer() and self.folder.ticket() == ticket

            if ticket != self._snapshot.ticket or self._interrupted:
                self._take_up(ticket, wanted)
            yield wanted

    def _may_go_on(self) -> bool:
        return not self._closed and self._stops == self._stops_before

    def _take_up(self, ticket: int, wanted: Wanted) -> None:
        """A retired generation never stays. If its successor fails, the built-in behaviour runs."""
        self._interrupted = True  # until it is known how this ends
        old = self._publish(ticket, None, ())
        try:
            if version := self.folder.active():
                self._publish(ticket, *self._prepare(version, wanted))
            self._interrupted = False
        except (Failed, RegraftError) as failure:
            self._interrupted = isinstance(failure, Halted)
            self._snapshot = replace(self._snapshot, error=str(failure))
            if wanted():
                self._warn(f"The generation is set aside: {failure}")
        self._dispose(old)

    def _prepare(
        self, version: Version, wanted: Wanted
    ) -> tuple[Instance, tuple[Contribution, ...]]:
        self._snapshot = replace(self._snapshot, pending=named(version))
        try:
            new = Instance(self.folder, self._broker, version, self._states)
            return new, new.prepare(wanted)
        finally:
            self._snapshot = replace(self._snapshot, pending=None)

    def _publish(
        self, ticket: int, new: Instance | None, contributions: tuple[Contribution, ...]
    ) -> Instance | None:
        old, self._instance, folder = self._instance, new, self.folder
        if new:
            self._keep(new.states)
        active, previous = named(new.version if new else None), folder.previous()
        self._snapshot = Snapshot(ticket, active, previous, None, contributions, folder.trusted())
        return old

    def _dispose(self, instance: Instance | None) -> None:
        if instance:
            instance.dispose(self._may_go_on)

    def _keep(self, states: States) -> None:
        """A provider that has gone keeps its state for a while, in case it comes back."""
        others = [item for item in self._states.items() if item[0] not in states]
        merged = dict(others[-8:]) | states
        if merged != self._states:
            self._states = merged
            # Only the newest is kept: a driver may change its state at every step.
            with (store := self._store).transaction():
                if earlier := store.record.last(agent_events.GENERATION_STATE, subject=self._name):
                    store.blobs.drop(earlier.body["digest"])
                kept = {"conversation": self._name, "states": self._redact(merged)}
                digest = store.blobs.put_json(kept)
                store.record.append(agent_events.GENERATION_STATE, self._name, digest=digest)

    def _draw(self, wanted: Wanted) -> None:
        if self._instance:
            contributions = self._instance.contributions(wanted)
            if wanted():
                self._snapshot = replace(self._snapshot, contributions=contributions)

    def _follow(self) -> None:
        while self._due.wait() and not self._closed:
            self._due.clear()
            shown = self._snapshot.ticket
            with self._at_checkpoint(lambda: True) as wanted:
                if shown == self._snapshot.ticket:
                    self._draw(wanted)
