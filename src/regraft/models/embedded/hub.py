"""Downloads models from huggingface.co, with its client and into its usual cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import httpx2
import huggingface_hub
from huggingface_hub import errors

from regraft.errors import Fault, InputError
from regraft.progress import Progress

_MEGABYTE = 10**6


class HubRepository:
    """One model's repository, pinned to its current commit."""

    def __init__(self, name: str, progress: Progress) -> None:
        self.name = name
        self._progress = progress
        with self._explained():
            info = huggingface_hub.model_info(name, timeout=30)
        self._revision = info.sha  # so that every file is from one commit, and in one folder
        self.files: list[str] = sorted(file.rfilename for file in info.siblings or ())

    def download(self, file: str) -> Path:
        bar = _bar_class(self._progress, f"Downloading {self.name}: {file} (MB)")
        with self._explained():
            path = huggingface_hub.hf_hub_download(
                self.name, file, revision=self._revision, tqdm_class=bar
            )
        return Path(path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise InputError(
                f"huggingface.co has no model {self.name} that you may read. Check the name; "
                "for a private or gated model, accept its terms and set HF_TOKEN."
            ) from None
        # Its native downloader reports failures as RuntimeError.
        except (OSError, RuntimeError, httpx2.HTTPError) as error:
            reason = " ".join(str(error).split())[:300]
            raise Fault(
                f"Cannot download {self.name} ({reason}). Check the name, the connection and "
                "the free disk space, or name a file that you have: embedded:PATH.gguf."
            ) from None


def _bar_class(progress: Progress, title: str) -> type:
    """Returns a tqdm-like class that forwards the client's progress, in megabytes."""

    class Bar:
        def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
            self.total, self.n = total, 0
            self._shown = total is None or total >= _MEGABYTE
            if self._shown:
                progress.stage(title, total and total // _MEGABYTE)
            self.update(initial)

        def update(self, size: int) -> None:
            steps = (self.n + size) // _MEGABYTE - self.n // _MEGABYTE
            self.n += size
            if steps and self._shown:
                progress.advance(steps)

        def __enter__(self) -> Self:
            return self

        def _ignore(self, *_: Any, **__: Any) -> None:
            """Does nothing. The client uses one bar, not two, only if `update_transfer` exists."""

        update_transfer = set_transfer_postfix_str = set_postfix_str = _ignore
        refresh = close = __exit__ = _ignore

    return Bar
