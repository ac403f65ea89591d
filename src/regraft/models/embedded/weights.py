"""Fetches a model's GGUF file to this machine, once."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import quote

from regraft.errors import Fault, InputError
from regraft.home import home
from regraft.models.embedded.source import HubModel
from regraft.progress import Progress
from regraft.store import lease

_PREFERRED = ("q8_0", "q4_k_m", "q4_0")
_SPLIT_FILE = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


def obtain(source: Path | HubModel, progress: Progress) -> Path:
    """Returns the path of the GGUF file, which is downloaded and converted on first use.

    A file under its final name is always complete.
    """
    if isinstance(source, Path):
        return source
    name = quote(source.file, safe="") if source.file else "model.gguf"
    path = home() / "models" / source.repository / name
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if lease.is_held(path.parent, path.stem):
            progress.stage("Waiting for another process that is fetching this model")
        with lease.hold(path.parent, path.stem, wait=True):
            if not path.exists():  # the process we waited for may have made it
                partial.unlink(missing_ok=True)
                try:
                    _fetch(source, partial, progress)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
    except OSError as error:
        raise Fault(
            f"Cannot write {path} ({error}). Free some space, or point REGRAFT_HOME elsewhere."
        ) from None
    return path


def _fetch(source: HubModel, destination: Path, progress: Progress) -> None:
    # Imported late: they are slow to load, and only the first use of a model needs them.
    from regraft.models.embedded import convert, hub

    repository = hub.HubRepository(source.repository, progress)
    files = repository.files
    shards = [file for file in files if "/" not in file and fnmatch(file, "model*.safetensors")]
    if source.file or any(file.endswith(".gguf") for file in files):
        # A link, so that gigabytes are not kept twice.
        destination.symlink_to(repository.download(_choose_gguf(source, files)).absolute())
        return
    try:
        if not shards or not {"config.json", "tokenizer.json", "tokenizer_config.json"} <= {*files}:
            raise ValueError("it lacks safetensors weights, a config or a tokenizer")
        folder = repository.download("config.json").parent
        convert.check_architecture(folder)
        repository.download("tokenizer.json")
        convert.check_tokenizer(folder)
        for file in ("tokenizer_config.json", "chat_template.jinja", *shards):
            if file in files:
                repository.download(file)
        convert.convert(folder, destination, progress)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{source.repository} has no GGUF file and cannot be converted: {error}. "
            "Name a repository with GGUF files instead; its name often ends in -GGUF."
        ) from None
    with destination.open("rb") as written:
        os.fsync(written.fileno())


def _choose_gguf(source: HubModel, files: list[str]) -> str:
    # An mmproj file is the image half of a model, and cannot answer by itself.
    usable = [
        file
        for file in files
        if file.endswith(".gguf") and "mmproj" not in file and not _SPLIT_FILE.search(file)
    ]
    if source.file in usable:
        return source.file
    if source.file is None:
        preferred = [file for kind in _PREFERRED for file in usable if kind in file.lower()]
        if preferred or len(usable) == 1:
            return (preferred or usable)[0]
    if not usable:
        raise InputError(
            f"{source.repository} has no model in a single GGUF file. Name another repository, "
            "or download a split model and name its first part: embedded:PATH.gguf."
        )
    raise InputError(
        f"Name one of the files in {source.repository}, as embedded:{source.repository}:FILE. "
        f"It has {', '.join(usable[:30])}."
    )
