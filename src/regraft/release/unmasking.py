"""Gives a version's masked file its secrets on the way out, and keeps them out of the journal."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from regraft import masking
from regraft.errors import InputError
from regraft.files import File


def unmasked(file: File, path: Path, reals: Sequence[File]) -> File:
    """As it is to be written to `path`, with the secrets of the first real file that has them."""
    if any(masking.has_masks(real) and masking.masked(real) == real for real in reals[-1:]):
        return file  # the source itself only speaks of the mask
    if (real := masking.restored(file, reals)) is None:
        raise InputError(
            f"the version has secrets masked in {path.name}, and neither {path} nor the source's"
            " file has the same ones to take them from; put them back in one of those"
        )
    return real


def filled(masked: File, like: File, real: File) -> File | None:
    """With the secrets that `real` has where `like` has masks."""
    secrets = masking.secrets(like, real)
    return None if secrets is None else masking.filled(masked, secrets)


def stand_in(found: File, earlier: Iterable[File], like: File, real: File) -> File | None:
    """The earlier masked file from which `found` can be made again, once `real` has replaced it."""
    same_mode = (File(one.data, found.executable) for one in earlier if masking.has_masks(one))
    return next((one for one in same_mode if filled(one, like, real) == found), None)
