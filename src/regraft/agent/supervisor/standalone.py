"""The agent's store and a broker, for the owner's commands outside any conversation."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from regraft.agent import config
from regraft.agent.supervisor import opening, shipped_body
from regraft.agent.supervisor.history import open_history
from regraft.agent.supervisor.sandboxes import Sandboxes
from regraft.agent.supervisor.secrets import Masks
from regraft.agent.tools.broker import Broker, Reach
from regraft.models.gateway import Call, Gateway
from regraft.models.messages import Request
from regraft.models.profile import ModelProfile
from regraft.progress import Progress
from regraft.sandbox.plan import SharedFolder
from regraft.store.store import Store
from regraft.targets.config.overrides import Overrides


@contextmanager
def standalone(
    overrides: Overrides | None = None, progress: Progress | None = None
) -> Iterator[tuple[Store, Broker, str]]:
    """Also gives a name for the changes that are made on it, which `undo` takes back together."""
    overrides, progress = overrides or Overrides(), progress or Progress()
    terms, name = config.read(overrides, needs_model=False), f"owner-{secrets.token_hex(4)}"
    with open_history(create=True) as history, ExitStack() as stack:
        shipped_body.adopt_if_first(history)

        @cache
        def connect() -> tuple[Gateway, ModelProfile]:
            terms = config.read(overrides)
            open_gateway = opening.open_gateway(history.store, name, terms, progress)
            return stack.enter_context(open_gateway), terms.model.profile

        def ask(request: Request) -> Call:
            gateway, model = connect()
            masks = sandboxes().masks if sandboxes.cache_info().currsize else Masks()
            return masks.around(lambda sent: gateway.call(model, sent, "tool"), request)

        @cache
        def sandboxes() -> Sandboxes:  # which refuses some folders, so only if a tool asks for one
            made = Sandboxes(terms, Path.cwd().resolve(), threading.Condition(), progress.warn)
            stack.callback(made.share)  # which sets aside what a tool has left for git to run
            return made

        def share() -> SharedFolder:
            return sandboxes().share()

        yield history.store, Broker(terms.tools, Reach(ask, share, terms.secret)), name
        history.store.seal()
