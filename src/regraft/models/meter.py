"""Prices model calls, reserves each call's spend beforehand, and settles it afterwards."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache

from regraft.models.messages import Usage
from regraft.models.profile import ModelProfile, split_name
from regraft.store.ledger import Account, Spend

BUDGET_HINT = " (a call reserves all of max_output_tokens)"
PRICE_SECONDS = 600  # some prices change with the time of day


def cost(profile: ModelProfile, usage: Usage) -> float | None:
    """Returns the cost in USD, or None if the price is unknown, which is not the same as free."""
    if prices := profile.prices:
        return (usage.input_tokens * prices.input + usage.output_tokens * prices.output) / 1e6
    return 0.0 if is_free(profile) else _listed_cost(profile, usage)


def is_free(profile: ModelProfile) -> bool:
    """Returns whether every call costs nothing, even one whose usage is unknown."""
    if prices := profile.prices:
        return prices.input == prices.output == 0
    return profile.is_embedded


def _listed_cost(profile: ModelProfile, usage: Usage) -> float | None:
    import genai_prices  # slow to import, and unused with free or self-priced models

    counts = genai_prices.Usage(
        # Some servers leave cached tokens out of the input count, which genai_prices would refuse.
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
    )
    kind, model = split_name(profile)
    if profile.base_url:
        with suppress(LookupError):  # a known host's own price comes before the maker's
            listed = genai_prices.calc_price(counts, model, provider_api_url=profile.base_url)
            return float(listed.total_price)
    with suppress(LookupError):
        maker = None if profile.base_url or kind == "compatible" else kind
        return float(genai_prices.calc_price(counts, model, provider_id=maker).total_price)
    return None


@dataclass(slots=True)
class Bill:
    """One call's charge.

    The caller sets `chargeable` and `usage`. Settling sets `usd` and `tokens`, if they can be
    known.
    """

    chargeable: bool = False  # the provider may have taken the request
    usage: Usage | None = None
    usd: float | None = None
    tokens: int | None = None


@contextmanager
def metered(account: Account, profile: ModelProfile, most: Usage, purpose: str) -> Iterator[Bill]:
    """Reserves for the `most` that a call may use, and settles its bill on exit.

    A chargeable call whose usage never arrives keeps its whole reservation.
    """
    reserved = _reserved(profile, most, time.time() // PRICE_SECONDS)
    with account.calling(reserved, f"{purpose} {profile.name}", BUDGET_HINT) as held:
        bill = Bill(usd=0.0 if is_free(profile) else None)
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
    usd = cost(profile, usage)
    tokens = usage.input_tokens + usage.output_tokens
    return Spend(model_usd=usd or 0.0, tokens=tokens, calls=1, unpriced_calls=int(usd is None))
