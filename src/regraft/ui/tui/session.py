"""Runs turns and commands in threads of their own, so that the screen never waits for one.

Those threads only post to the inbox. All else here belongs to the thread that draws.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from regraft.agent.generations.declarations import Action, Snapshot
from regraft.agent.supervisor.body_runner import Stopped
from regraft.agent.supervisor.conversation import Conversation
from regraft.agent.supervisor.screen_feed import Change, ScreenFeed
from regraft.errors import InputError, RegraftError
from regraft.ui.tui.commands import Commands, Order, Result
from regraft.ui.tui.inbox import Inbox
from regraft.ui.tui.transcript import MOST_ITEMS, Transcript

LOOK_SECONDS = 0.2
PATIENCE_SECONDS = 5  # at the end, for work that is still going on


class Session:
    def __init__(self, conversation: Conversation, inbox: Inbox, commands: Commands) -> None:
        self.conversation, self.inbox, self.commands = conversation, inbox, commands
        self.transcript, self._feed = Transcript(), ScreenFeed(conversation)
        self.reading, self.seen = self._feed.read(), conversation.generations.snapshot()
        self.queue: deque[str] = deque()
        self.began: float | None = None  # the turn that is going on
        self.orders: dict[Order, threading.Event] = {}  # being carried out, until that is set
        self.ending: Order | None = None  # for the caller to carry out, once the screen is gone
        self.bug: Exception | None = None
        self._stopping = False
        self._threads: list[threading.Thread] = []
        self._closed = threading.Event()
        self._start(self._watch)

    @property
    def over(self) -> bool:
        return bool(self.ending or self.bug or self.conversation.panicked)

    @property
    def stoppable(self) -> bool:
        return self.began is not None or any(order.stop for order in self.orders)

    @property
    def _held(self) -> bool:
        """A /stop that is still on its way would end a turn that began after it."""
        return self.began is not None or any(order.name == "/stop" for order in self.orders)

    def recall(self) -> list[str]:
        """Put the conversation's past in the transcript. Gives the owner's messages."""
        for past in self._feed.past(2 * MOST_ITEMS):
            if isinstance(past, Change):
                self.transcript.change(past)
            else:
                self.transcript.recall(past)
        self.transcript.end_turn()
        return self.conversation.dialogue.owner_messages

    def keep_up(self, seconds: float) -> bool:
        """Gives whether the transcript has changed."""
        self.seen = self.conversation.generations.snapshot()
        return self.inbox.deliver(self.transcript, seconds)

    def send(self, text: str, seen: Snapshot | None = None) -> None:
        """What the owner has entered, while they saw that snapshot."""
        try:
            order = self.commands.find(text, seen or self.seen)
        except InputError as error:
            self.transcript.note(str(error), "yellow")
            return
        if order and order.ends:
            # Keys still arrive until the screen is gone, and none may take a panic back.
            self.ending = order if order.name == "/panic" else self.ending or order
            self.stop()
        elif not order:
            self._ask(text)
        else:
            self.transcript.message(text)
            if order.name == "/stop":
                self.stop()
            self.carry_out(order)

    def act(self, seen: Snapshot, provider: str, action: Action) -> None:
        order = self.commands.contributed(seen, provider, action.command, action.text)
        self.transcript.message(f"{order.name} {action.text}")
        self.carry_out(order)

    def carry_out(self, order: Order) -> None:
        def work() -> None:
            result = Result()
            try:
                result = order.carry_out()
            finally:
                over.set()
                self.inbox.post(lambda _: self._carried_out(order, result))

        over = self.orders[order] = threading.Event()
        self._start(work, awaited=not order.may_hang)

    def stop(self) -> None:
        def insist(stop: Callable[[], None], over: threading.Event) -> None:
            while not over.is_set():  # the work may not have begun yet
                stop()
                over.wait(0.05)

        self._drop_queue()
        self._stopping = True
        for order, over in self.orders.items():
            if order.stop:
                self._start(partial(insist, order.stop, over))
        self._start(partial(insist, self.conversation.stop, self.inbox.turn_over))

    def close(self) -> None:
        self.stop()
        self._closed.set()
        give_up = time.monotonic() + PATIENCE_SECONDS
        for thread in self._threads:
            thread.join(max(0, give_up - time.monotonic()))

    def _ask(self, text: str) -> None:
        if self.over:
            return
        if self._held:
            self.queue.append(text)
            return
        self.transcript.message(text)
        self.began, self.inbox.turn_over = time.monotonic(), threading.Event()
        self._stopping = False
        self._start(partial(self._take_turn, text))

    def _take_turn(self, text: str) -> None:
        try:
            self.inbox.show_entry({"kind": "done", "text": self.conversation.ask(text).text})
        except RegraftError as error:
            self._tell(error)
            if not self._stopping:  # what was queued counted on this turn
                self.inbox.post(lambda _: self._drop_queue())
        finally:
            self.inbox.turn_over.set()
            self.inbox.post(lambda _: self._turn_ended())

    def _turn_ended(self) -> None:
        self.transcript.end_turn()
        self.began = None
        self._ask_next()

    def _ask_next(self) -> None:
        if self.queue and not self._held:
            self._ask(self.queue.popleft())

    def _drop_queue(self) -> None:
        if self.queue:
            self.transcript.note(
                f"{len(self.queue)} queued, and not sent. ↑ brings them back.", "dim"
            )
        self.queue.clear()

    def _carried_out(self, order: Order, result: Result) -> None:
        del self.orders[order]
        self.inbox.doing = ""
        self.transcript.output(result.shown)
        if result.prompt:
            self._ask(result.prompt)
        self._ask_next()

    def _watch(self) -> None:
        while not self._closed.wait(LOOK_SECONDS):
            self.reading = self._feed.read()
            for change in self._feed.changes():
                self.inbox.post(partial(Transcript.change, change=change))

    def _tell(self, error: Exception) -> None:
        colour = "yellow" if isinstance(error, InputError | Stopped) else "red"
        self.inbox.post(partial(Transcript.note, text=str(error), colour=colour))

    def _start(self, work: Callable[[], object], *, awaited: bool = True) -> None:
        def guarded() -> None:
            try:
                work()
            except (RegraftError, OSError) as error:
                self._tell(error)
            except Exception as error:
                self.bug = error

        thread = threading.Thread(target=guarded, daemon=True)
        self._threads = [one for one in self._threads if one.is_alive()] + [thread] * awaited
        thread.start()
