"""Small models that regraft downloads and serves on loopback, with no key and no cost.

`source` parses a model's name, `weights` fetches and converts the model, `server` runs it, and
`provider` calls it.
"""

from regraft import extras
from regraft.errors import InputError
from regraft.models.embedded.source import parse
from regraft.models.messages import Provider
from regraft.models.profile import ModelProfile, split_name
from regraft.progress import Progress


def check(profile: ModelProfile) -> None:
    """Raises InputError if the profile cannot work as an embedded model. Downloads nothing."""
    if profile.base_url is not None:
        raise InputError(f"{profile.name} runs on this machine. Leave base_url out.")
    parse(split_name(profile)[1])
    extras.require("embedded", "xllamacpp", "gguf", "huggingface_hub", needed_by=profile.name)


def start(profile: ModelProfile, progress: Progress) -> Provider:
    """Fetches the model if needed, starts its server, and returns its provider."""
    check(profile)
    # Imported late, since these need the extra.
    from regraft.models.embedded.provider import EmbeddedProvider
    from regraft.models.embedded.weights import obtain

    weights = obtain(parse(split_name(profile)[1]), progress)
    progress.stage(f"Starting {profile.name}")
    return EmbeddedProvider(profile, weights)
