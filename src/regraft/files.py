"""A target's files in memory: their paths, their text and their diffs."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from regraft.errors import InputError

CREDENTIAL_NAMES = (
    *(".env", ".env.*", "*.env", ".envrc", ".dev.vars", ".netrc", ".npmrc", ".pypirc", ".pgpass"),
    *(".git-credentials", ".htpasswd", ".ssh", ".aws", ".gnupg", ".kube"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("credentials", "auth.json", "service-account*.json", "client_secret*.json"),
    *(
        f"{stem}.{suffix}"
        for stem in ("credentials", ".credentials", "secret", "secrets")
        for suffix in ("json", "yaml", "yml", "toml", "txt", "ini")
    ),
)
_TEMPLATE_SUFFIXES = (".example", ".sample", ".template")


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    executable: bool = False


Tree = Mapping[str, File]
"""Files by relative path, with forward slashes."""


def relative(path: str) -> str:
    """Returns the normalized path, where "." is the root.

    Raises InputError if it leaves the root.
    """
    pure = PurePosixPath(path)
    if not path or pure.is_absolute() or ".." in pure.parts or not path.isprintable():
        raise InputError(f"{path!r} must be a relative path that stays inside the source root")
    if any(len(part.encode()) > 255 for part in pure.parts):
        raise InputError(f"{path[:60]!r}... is longer than a file name can be")
    return str(pure)


def within(path: str, roots: Iterable[str]) -> bool:
    """Returns whether the path is one of `roots`, or lies under one."""
    return any(root in (".", path) or path.startswith(f"{root}/") for root in roots)


def looks_like_credential(path: str) -> bool:
    return any(
        fnmatchcase(part, pattern)
        for part in path.lower().split("/")
        if not part.endswith(_TEMPLATE_SUFFIXES)
        for pattern in CREDENTIAL_NAMES
    )


def text(tree: Tree, path: str) -> str:
    """Returns the text of one file of the tree. Raises InputError unless it is UTF-8."""
    try:
        return tree[path].data.decode()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def changed(before: Tree, after: Tree) -> list[str]:
    """Returns the sorted paths that were added, changed or removed."""
    return sorted(path for path in {*before, *after} if before.get(path) != after.get(path))


def diff(before: Tree, after: Tree) -> str:
    """Returns a unified diff that `git apply` and `patch -p1` accept."""
    return "".join(
        _file_diff(path, before.get(path), after.get(path)) for path in changed(before, after)
    )


def _file_diff(path: str, old: File | None, new: File | None) -> str:
    names = (f"a/{path}" if old else "/dev/null", f"b/{path}" if new else "/dev/null")
    try:
        sides = [
            [line.decode() for line in file.data.splitlines(keepends=True)] if file else []
            for file in (old, new)
        ]
    except UnicodeDecodeError:
        return f"Binary files {names[0]} and {names[1]} differ\n"
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(sides[0], sides[1], *names)
    )


def as_texts(tree: Tree) -> dict[str, str]:
    """Decodes files as text. Bytes that are not UTF-8 survive the round trip as escapes."""
    return {path: file.data.decode(errors="surrogateescape") for path, file in tree.items()}
