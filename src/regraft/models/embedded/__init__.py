"""A small model that regraft downloads, serves on loopback and stops: no key and no bill.

`source` reads its name, `weights` fetches and converts it, and `provider` calls its `server`.
"""

from regraft import extras
from regraft.errors import InputError
from regraft.models.embedded.source import parse
from regraft.models.messages import Provider
from regraft.models.profile import ModelProfile, split_name
from regraft.progress import Progress


def check(profile: ModelProfile) -> None:
    if profile.base_url is not None:
        raise InputError(f"{profile.name} runs on this machine. Leave base_url out.")
    parse(split_name(profile)[1])
    extras.require("embedded", "xllamacpp", "gguf", "huggingface_hub", needed_by=profile.name)


def start(profile: ModelProfile, progress: Progress) -> Provider:
    check(profile)
    # Imported late, since these need the extra.
    from regraft.models.embedded.provider import Embedded
    from regraft.models.embedded.weights import obtain

    weights = obtain(parse(split_name(profile)[1]), progress)
    progress.stage(f"Starting {profile.name}")
    return Embedded(profile, weights)
