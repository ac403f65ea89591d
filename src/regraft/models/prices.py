"""What a call costs, in USD."""

from contextlib import suppress

from regraft.models.messages import Usage
from regraft.models.names import split_name
from regraft.models.profile import ModelProfile


def cost(profile: ModelProfile, usage: Usage) -> float | None:
    """None when the price is unknown, which is not the same as free."""
    if prices := profile.prices:
        return (usage.input_tokens * prices.input + usage.output_tokens * prices.output) / 1e6
    return 0.0 if is_free(profile) else _listed_cost(profile, usage)


def is_free(profile: ModelProfile) -> bool:
    """Whether every call costs nothing, even one whose usage is unknown."""
    if prices := profile.prices:
        return prices.input == prices.output == 0
    return profile.is_embedded


def _listed_cost(profile: ModelProfile, usage: Usage) -> float | None:
    import genai_prices  # slow to import, and unused with free or self-priced models

    counts = genai_prices.Usage(
        # A server that leaves cached tokens out of its input count would be refused as is.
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
