"""One call's spend: reserved before it is made, and settled after."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from regraft.models import prices
from regraft.models.messages import Usage
from regraft.models.profile import ModelProfile
from regraft.store.ledger import Account, Spend

BUDGET_HINT = " (a call reserves all of max_output_tokens)"
PRICE_SECONDS = 600  # some prices change with the time of day


@dataclass(slots=True)
class Bill:
    """The caller fills in the first two. The rest are known once it is settled, or never."""

    chargeable: bool = False  # the provider may have taken the request
    usage: Usage | None = None
    usd: float | None = None
    tokens: int | None = None


@contextmanager
def metered(account: Account, profile: ModelProfile, most: Usage, purpose: str) -> Iterator[Bill]:
    """A chargeable call whose usage never arrives keeps its whole reservation."""
    reserved = _reserved(profile, most, time.time() // PRICE_SECONDS)
    with account.calling(reserved, f"{purpose} {profile.name}", BUDGET_HINT) as held:
        bill = Bill(usd=0.0 if prices.is_free(profile) else None)
        try:
            yield bill
        finally:
            if not bill.chargeable:
                account.settle(held, Spend())
            elif bill.usage:
                actual = _spend(profile, bill.usage)
                account.settle(held, actual)
                bill.usd = None if actual.unpriced_calls else actual.model_usd
                bill.tokens = actual.tokens


@lru_cache(1024)  # looking up a price would delay every first token
def _reserved(profile: ModelProfile, most: Usage, _period: float) -> Spend:
    return _spend(profile, most)


def _spend(profile: ModelProfile, usage: Usage) -> Spend:
    usd = prices.cost(profile, usage)
    tokens = usage.input_tokens + usage.output_tokens
    return Spend(model_usd=usd or 0.0, tokens=tokens, calls=1, unpriced_calls=int(usd is None))
