"""The person at a conversation, and the hosts that they have let the agent reach."""

import threading
from typing import Any

from regraft.agent.supervisor.history import History
from regraft.gates.sentinel import NETWORK_LEVEL
from regraft.models.relay.tunnel import is_local
from regraft.progress import Progress
from regraft.store import agent_events


class Owner(Progress):
    """Sees nothing and allows nothing. The command line overrides these."""

    def show_reply(self, text: str) -> None:
        """A piece of the agent's reply."""

    def show_tool(self, tool: str, brief: str) -> None:
        """A tool starts."""

    def show_entry(self, entry: dict[str, Any]) -> None:
        """An entry has been written. The root's lock is held, so this must not wait."""

    def allows(self, host: str) -> bool | None:
        """None if they have not answered."""
        return False


class Hosts:
    """`given` are allowed outright. The owner is asked about each other host, once."""

    def __init__(self, history: History, owner: Owner, given: tuple[str, ...], cap: int) -> None:
        self._history, self._owner, self._given, self._cap = history, owner, given, cap
        self._answers: dict[str, bool | None] = {}
        self._asking = threading.Lock()

    def may_reach(self, host: str) -> bool:
        history = self._history
        if host in self._given or ("*" in self._given and not is_local(host)):
            return True
        with history.lock:
            trusted = min(history.level(), self._cap) >= NETWORK_LEVEL
            if trusted and history.record.last(agent_events.HOST_ALLOWED, subject=host):
                return True
        with self._asking:
            if self._answers.get(host) is None:
                self._answers[host] = self._owner.allows(host)
                if self._answers[host]:
                    history.record.append(agent_events.HOST_ALLOWED, host, time=history.clock())
            return bool(self._answers[host])
