"""Checks a model profile, and connects to its provider."""

from regraft.models import embedded
from regraft.models.endpoint import resolve
from regraft.models.messages import Provider
from regraft.models.profile import ModelProfile
from regraft.progress import Progress


def check(profile: ModelProfile) -> None:
    """Raises InputError if the profile cannot work. The check is quick and offline."""
    if profile.is_embedded:
        embedded.check(profile)
    else:
        resolve(profile)


def connect(profile: ModelProfile, progress: Progress) -> Provider:
    """Returns the provider, which the caller closes. An embedded model is fetched and started."""
    if profile.is_embedded:
        return embedded.start(profile, progress)
    endpoint = resolve(profile)
    # Each client is slow to import, so only the one in use is.
    if endpoint.kind == "anthropic":
        from regraft.models.anthropic_messages import AnthropicMessages

        return AnthropicMessages(profile, endpoint)
    from regraft.models.chat_completions import ChatCompletions

    return ChatCompletions(profile, endpoint)
