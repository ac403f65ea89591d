import pytest

from regraft.models.messages import Usage
from regraft.models.meter import cost, is_free
from regraft.models.profile import ModelProfile, Prices

URL = "http://localhost:11434/v1"
USAGE = Usage(10_000, 1_000)


def test_the_users_prices_come_first():
    for name in ("gpt-4o", "embedded:360m", "unlisted"):
        profile = ModelProfile(name=name, prices=Prices(input=1, output=2))
        assert cost(profile, USAGE) == pytest.approx(0.012)
        assert not is_free(profile)


def test_free_models():
    unpriced = ModelProfile(name="gpt-4o", prices=Prices(input=0, output=0))
    for profile in (ModelProfile(name="embedded:360m"), unpriced):
        assert cost(profile, USAGE) == 0
        assert is_free(profile)


@pytest.mark.parametrize("name", ["gpt-4o", "openai:gpt-4o"])
@pytest.mark.parametrize("base_url", [None, URL])
def test_listed_prices(name, base_url):
    assert cost(ModelProfile(name=name, base_url=base_url), USAGE) == pytest.approx(0.035)


def test_cache_reads_are_cheaper_and_writes_dearer():
    profile = ModelProfile(name="claude-sonnet-4-5")
    read = cost(profile, Usage(10_000, 1_000, cache_read_tokens=8_000))
    written = cost(profile, Usage(10_000, 1_000, cache_write_tokens=8_000))
    assert 0 < read < cost(profile, USAGE) < written


def test_more_cached_tokens_than_input_still_has_a_price():
    assert cost(ModelProfile(name="gpt-4o"), Usage(10, 0, cache_read_tokens=8_000)) > 0


@pytest.mark.parametrize("name", ["unlisted", "openai:unlisted", "llama3:8b"])
def test_an_unknown_price_is_not_zero(name):
    profile = ModelProfile(name=name, base_url=URL)
    assert cost(profile, USAGE) is None
    assert not is_free(profile)
