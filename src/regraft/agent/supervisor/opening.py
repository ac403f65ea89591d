"""Opens a conversation, new or resumed, with one root for it and under the owner's budget."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from regraft.agent.config import Terms
from regraft.agent.supervisor import proof, shipped_body, switches
from regraft.agent.supervisor.body_runner import BodyRunner
from regraft.agent.supervisor.conversation import Conversation
from regraft.agent.supervisor.history import Clock, History, open_history
from regraft.agent.supervisor.owner import Owner
from regraft.engine import start
from regraft.engine.run import check_price
from regraft.errors import InputError
from regraft.models import providers
from regraft.models.gateway import Gateway, is_priced
from regraft.progress import Progress
from regraft.store import agent_events, budgets, lease
from regraft.store.ledger import DAY
from regraft.store.store import Store

DAY_USD, DAY_TOKENS = 20.0, 50_000_000
LAST = "last"


@contextmanager
def converse(
    terms: Terms, workspace: Path, owner: Owner, resume: str | None = None, clock: Clock = time.time
) -> Iterator[Conversation]:
    workspace, day = workspace.resolve(), _day_caps(terms)
    with open_history(create=True, clock=clock) as history:
        notes = shipped_body.follow_upgrade(history)
        if terms.policy == "proven":
            start.check_project(proof.project(terms, history.active()))
        name = _find(history, resume, workspace) if resume else secrets.token_hex(4)
        switches.locks(history).mkdir(exist_ok=True)
        budgets.limit(history.store, DAY, day)
        account = budgets.account(history.store, name, terms.budget.caps())
        since = history.position()  # once the lock is held, an order waits to be obeyed
        with lease.hold(switches.locks(history), name, wait=False, holder="conversation"):
            runner = BodyRunner(history, name, workspace, terms, owner)
            history.record.append(
                agent_events.CONVERSATION_OPENED,
                name,
                time=history.clock(),
                workspace=str(workspace),
                model=terms.model.name,
            )
            for note in (*notes, *runner.sandboxes.warnings()):
                owner.warn(note)
            with closing(Conversation(runner, account, since)) as conversation:
                yield conversation
        history.store.seal()


@contextmanager
def open_gateway(store: Store, name: str, terms: Terms, progress: Progress) -> Iterator[Gateway]:
    """For model calls outside a conversation, under the budgets of one."""
    limit_day(store, terms)
    with (
        closing(budgets.account(store, name, terms.budget.caps())) as account,
        closing(Gateway(account, progress)) as gateway,
    ):
        yield gateway


def limit_day(store: Store, terms: Terms) -> None:
    budgets.limit(store, DAY, _day_caps(terms))


def _day_caps(terms: Terms) -> dict[str, float]:
    day = terms.budget.day.caps() if terms.budget.day else {}
    for model in (terms.model, *terms.other_models):
        providers.check(model.profile)
        check_price(model.profile, *filter(None, (terms.budget, terms.budget.day)))
        if not is_priced(model.profile):
            day.setdefault("tokens", DAY_TOKENS)
    return {"model_usd": DAY_USD} | day


def _find(history: History, wanted: str, workspace: Path) -> str:
    opened = list(history.record.events(agent_events.CONVERSATION_OPENED))
    here = [event.subject for event in opened if event.body["workspace"] == str(workspace)]
    if wanted == LAST and here:
        return here[-1]
    if wanted in here:
        return wanted
    if there := next((e.body["workspace"] for e in opened if e.subject == wanted), None):
        raise InputError(f"conversation {wanted} was held in {there}; resume it there")
    which = "no conversation" if wanted == LAST else f"no conversation {wanted!r}"
    raise InputError(f"there is {which} in this folder; `regraft self` lists them")
