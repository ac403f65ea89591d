"""The secrets that a repository's tests and failures can show, known by their values."""

import os
from contextlib import suppress
from pathlib import Path

from regraft import git
from regraft.files import File, Tree, looks_like_credential
from regraft.redaction import MASK, Redactor, secrets_in

LARGEST = 2**20


def in_files(tree: Tree) -> set[str]:
    found = set()
    for path, file in tree.items():
        found |= secrets_in(_text(file), credential_file=looks_like_credential(path))
    return found


def beside_commits(root: Path) -> set[str]:
    """Of the working tree's credential files and ignored files, which real runs use."""

    def listed(*options: str) -> list[str]:
        done = git.run(root, "ls-files", "-z", "--others", "--exclude-standard", *options)
        return os.fsdecode(done.stdout).split("\0")[:-1]

    found = set()
    named = filter(looks_like_credential, listed("--cached"))
    for path in (*named, *listed("--ignored", "--directory")):
        with suppress(OSError):
            if (root / path).is_file() and (root / path).stat().st_size <= LARGEST:
                found |= in_files({path: File((root / path).read_bytes())})
    return found


def without(tree: Tree) -> Tree:
    """With no credential file, and with the secrets of other files masked."""
    texts = {path: _text(file) for path, file in tree.items()}
    redactor = Redactor(set().union(*map(secrets_in, texts.values())))
    kept = {}
    for path, file in tree.items():
        if not looks_like_credential(path):
            masked = redactor.replace_known(texts[path], lambda _: MASK)
            data = file.data if masked == texts[path] else masked.encode(errors="surrogateescape")
            kept[path] = File(data, file.executable)
    return kept


def _text(file: File) -> str:
    is_text = len(file.data) <= LARGEST and b"\0" not in file.data
    return file.data.decode(errors="surrogateescape") if is_text else ""
