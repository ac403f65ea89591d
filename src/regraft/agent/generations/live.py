"""Keeps a conversation on its folder's active generation, and passes the owner's input to it."""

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
    CommandResponse,
    Contribution,
    GenerationSnapshot,
    ProviderSpec,
    Value,
    as_setting,
)
from regraft.agent.generations.folder import FolderGeneration, named
from regraft.agent.generations.instance import GenerationInstance, States, Wanted, checked
from regraft.agent.tools.broker import Broker
from regraft.agent.tools.failure import ToolFailed, ToolStopped
from regraft.errors import Fault, InputError, RegraftError
from regraft.store import agent_events
from regraft.store.versions import Version

SECONDS_TO_CLOSE = 2


class LiveGeneration:
    """Runs the active generation for one conversation. It is thread-safe.

    One call or replacement runs at a time, under `_call_lock`. A `wanted` function returns False
    once the work should stop.
    """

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
        self._warn = lru_cache(1)(warn)  # an outage would repeat it at each step
        self._store = store = folder.store
        self._states: States = {}
        with store.db.lock:
            if kept := store.record.last(agent_events.GENERATION_STATE, subject=conversation):
                try:
                    self._states = store.blobs.get_json(kept.body["digest"])["states"]
                except Fault as damage:
                    warn(f"The generation starts without its state: {damage}")
        self._call_lock = threading.RLock()
        self._instance: GenerationInstance | None = None
        self._snapshot = GenerationSnapshot()
        self._followed_ticket = 0  # the last ticket that has been acted on
        self._interrupted = self._closed = False
        self._stops = 0  # calls of `stop` so far
        self._stops_before = 0  # their count when the running work was requested
        self._due = threading.Event()
        self._follower: threading.Thread | None = None

    def snapshot(self) -> GenerationSnapshot:
        return self._snapshot

    def follow_record(self) -> None:
        """Follows any change on the record, and stops the calls of a generation that it retired."""
        with self._store.db.lock:
            ticket = self.folder.ticket()
            if ticket not in (self._followed_ticket, self._snapshot.ticket):
                self._followed_ticket = ticket
                self._broker.stop()
                self.refresh()

    def refresh(self) -> None:
        """Updates the generation and its views, in another thread."""
        with self._store.db.lock:
            if self.folder.ticket() and not self._closed:
                self._due.set()
                if not self._follower:
                    self._follower = threading.Thread(target=self._follow, daemon=True)
                    self._follower.start()

    def stop(self) -> None:
        """Ends the running call, and those that would follow it or are waiting for it."""
        self._stops += 1
        self._broker.stop()

    def close(self, *, dispose: bool) -> None:
        self._closed = True
        self._due.set()
        self._broker.stop()
        if self._follower:
            self._follower.join()
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        timer = threading.Timer(SECONDS_TO_CLOSE, self._broker.stop)
        with self._call_lock:
            if self._instance and dispose:
                timer.start()
                self._instance.dispose(lambda: time.monotonic() < deadline)
                timer.cancel()

    def submit(
        self, label: str, sources: Mapping[str, bytes], group: str, wanted: Wanted
    ) -> Version:
        """Prepares a generation and activates it. Before that, a failure changes nothing."""
        version = self.folder.put(label, sources)
        with self._exclusive(wanted) as wanted:
            if self._instance and self._instance.version.id == version.id:
                return version
            try:
                new, contributions = self._prepare(version, wanted)
            except ToolStopped as halt:
                raise Fault(f"the generation could not be prepared: {halt}") from None
            except ToolFailed as failure:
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
        """Records the rollback first, so that no generation's code can delay it."""
        self.folder.roll_back(reason)
        self.follow_record()

    def disable(self, group: str | None = None) -> None:
        self.folder.disable(group or f"owner-{self.folder.ticket()}")
        self.follow_record()

    def trust(self, granted: bool) -> None:
        self.folder.trust(granted)
        self.follow_record()

    def settled(self, wanted: Wanted = lambda: True) -> GenerationSnapshot:
        """Returns the snapshot, after any pending replacement."""
        with self._exclusive(wanted):
            return self._snapshot

    def command(self, ticket: int, provider: str, name: str, text: str) -> CommandResponse:
        with self._input(ticket, provider) as (instance, spec, wanted):
            if name not in spec.commands:
                raise InputError(f"{provider} has no command {name!r}")
            try:
                output = instance.call(spec, COMMAND + name, wanted, text=text)
                output = {"text": output} if isinstance(output, str) else output or {}
                return checked(CommandResponse, output, f"{provider}'s command {name}")
            except ToolFailed as failure:
                raise InputError(str(failure)) from None

    def set(self, ticket: int, provider: str, name: str, value: Value) -> None:
        with self._input(ticket, provider) as (_, spec, _):
            if name not in spec.settings:
                raise InputError(f"{provider} has no setting {name!r}")
            self.folder.set(spec, name, as_setting(name, spec.settings[name], value))

    def may_drive(self) -> bool:
        """Returns at once whether there may be a driver. True while a replacement is pending."""
        behind = self._interrupted or self._snapshot.ticket != self.folder.ticket()
        return behind or self._snapshot.drives

    def drive(self, step: dict[str, Any], wanted: Wanted) -> declarations.DriverMove:
        """Returns the driver's move. Raises `ToolFailed` if the driver fails."""
        with self._exclusive(wanted) as wanted:
            if not (self._instance and (driver := self._instance.graph.driver)):
                return declarations.DriverMove()
            output = self._instance.call(driver, "drive", wanted, step=step)
            self._save_states(self._instance.states)
            return checked(declarations.DriverMove, output or {}, f"{driver.name}'s drive")

    @contextmanager
    def _input(
        self, ticket: int, provider: str
    ) -> Iterator[tuple[GenerationInstance, ProviderSpec, Wanted]]:
        """Yields what is needed to apply the owner's input, and then updates the views."""

        def check() -> None:
            if ticket != self.folder.ticket():
                raise InputError("that was meant for a generation which has been replaced since")

        check()  # also before waiting for the lock
        with self._exclusive(lambda: True) as wanted:
            check()
            providers = self._instance.graph.providers if self._instance else ()
            if not (spec := next((one for one in providers if one.name == provider), None)):
                raise InputError(f"there is no provider {provider!r}")
            assert self._instance
            yield self._instance, spec, wanted
            self._save_states(self._instance.states)
            self._update_views(wanted)

    @contextmanager
    def _exclusive(self, outer: Wanted) -> Iterator[Wanted]:
        """Takes the call lock and loads the active generation. Yields a `wanted` function."""
        stops = self._stops
        with self._call_lock:
            self._stops_before = stops
            with self._store.db.lock:
                ticket = self._followed_ticket = self.folder.ticket()

            def wanted() -> bool:
                return self._may_go_on() and outer() and self.folder.ticket() == ticket

            if ticket != self._snapshot.ticket or self._interrupted:
                self._load_active(ticket, wanted)
            yield wanted

    def _may_go_on(self) -> bool:
        return not self._closed and self._stops == self._stops_before

    def _load_active(self, ticket: int, wanted: Wanted) -> None:
        """Loads the active generation. If that fails, the conversation runs with none."""
        self._interrupted = True  # until it is known how this ends
        old = self._publish(ticket, None, ())
        try:
            if version := self.folder.active():
                self._publish(ticket, *self._prepare(version, wanted))
            self._interrupted = False
        except (ToolFailed, RegraftError) as failure:
            self._interrupted = isinstance(failure, ToolStopped)
            self._snapshot = replace(self._snapshot, error=str(failure))
            if wanted():
                self._warn(f"The generation is set aside: {failure}")
        self._dispose(old)

    def _prepare(
        self, version: Version, wanted: Wanted
    ) -> tuple[GenerationInstance, tuple[Contribution, ...]]:
        self._snapshot = replace(self._snapshot, pending=named(version))
        try:
            new = GenerationInstance(self.folder, self._broker, version, self._states)
            return new, new.prepare(wanted)
        finally:
            self._snapshot = replace(self._snapshot, pending=None)

    def _publish(
        self, ticket: int, new: GenerationInstance | None, contributions: tuple[Contribution, ...]
    ) -> GenerationInstance | None:
        """Makes `new` the running instance, and returns the one that it replaces."""
        old, self._instance, folder = self._instance, new, self.folder
        if new:
            self._save_states(new.states)
        active, previous = named(new.version if new else None), folder.previous()
        self._snapshot = GenerationSnapshot(
            ticket, active, previous, None, contributions, folder.trusted()
        )
        return old

    def _dispose(self, instance: GenerationInstance | None) -> None:
        if instance:
            instance.dispose(self._may_go_on)

    def _save_states(self, states: States) -> None:
        """Stores the providers' states, with those of a few removed ones that may come back."""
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

    def _update_views(self, wanted: Wanted) -> None:
        if self._instance:
            contributions = self._instance.contributions(wanted)
            if wanted():
                self._snapshot = replace(self._snapshot, contributions=contributions)

    def _follow(self) -> None:
        while self._due.wait() and not self._closed:
            self._due.clear()
            shown = self._snapshot.ticket
            with self._exclusive(lambda: True) as wanted:
                if shown == self._snapshot.ticket:
                    self._update_views(wanted)
