"""Reads lenses. A lens is one kind of fault to look for, as Markdown with optional front matter."""

import io
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from regraft.engine.edits import parts, scope
from regraft.errors import InputError
from regraft.files import File, Tree

SUFFIX = ".md"
MAX_BYTES = 16_384
HEADING = "Look for"
# A lens that names no `files` skips these, since each would cost a model call.
NOT_CODE = (
    "*.md", "*.rst", "*.txt", "*.csv", "*.tsv", "*.jsonl", "*.log", "*.svg", "*.map", "*.sarif",
    "*.lock", "*-lock.json", "*-lock.yaml", "go.sum", "*.min.js", "*.min.css",
    "license", "licence", "notice", "copying", ".gitignore", ".gitattributes",
)  # fmt: skip

_NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")
_CWE = re.compile(r"\s*(?:cwe[-_: ]*)?0*([1-9]\d{0,4})(?:[\s:(].*)?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Lens:
    """The instructions for finding one kind of fault, and the files that they apply to."""

    name: str
    instructions: str  # empty in a draft, which finds nothing
    cwes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # globs; if there are none, it applies to all code

    def is_for(self, path: str) -> bool:
        if self.files:
            return scope.matches(path.lower(), [glob.lower().strip("/") for glob in self.files])
        return is_code(path)


def is_code(path: str) -> bool:
    name = PurePosixPath(path).name.lower()
    return not any(fnmatchcase(name, glob) for glob in NOT_CODE)


def cwe_of(written: object) -> str | None:
    """Normalizes `89`, `cwe-089` or `CWE-89: SQL injection` to CWE-89. Returns None for no CWE."""
    found = _CWE.fullmatch(str(written))
    return found and f"CWE-{found[1]}"


def check_name(name: str) -> str:
    """Returns the name, or raises InputError if a lens cannot have it."""
    if len(name) > 64 or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a lens; use up to 64 lower-case letters, digits and hyphens"
        )
    return name


def read(name: str, data: bytes, where: str = "") -> Lens:
    """Parses a lens's file. `where` names the file in errors."""
    where = where or name + SUFFIX
    if len(data) > MAX_BYTES:
        raise InputError(f"{where} is over {MAX_BYTES:,} bytes; split it into several lenses")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read().lstrip()
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8 text; save it as UTF-8") from None
    front = parts.front_matter(text)
    fields = _fields(front[1], where) if front else {}
    cwes = [cwe_of(written) for written in fields.get("cwe", ())]
    if None in cwes:
        raise InputError(f"{where}: `cwe` must list numbers, such as [CWE-89, CWE-78]")
    if any("{" in glob for glob in fields.get("files", ())):
        raise InputError(f'{where}: `files` knows no braces; write it like ["*.js", "*.py"]')
    body = text[front.end() if front else 0 :].strip().removeprefix(f"# {HEADING}").strip()
    return Lens(name, body, tuple(filter(None, cwes)), fields.get("files", ()))


def in_tree(tree: Tree) -> list[Lens]:
    """Returns the lenses in a version's files, without drafts."""
    found = (read(path.removesuffix(SUFFIX), file.data) for path, file in sorted(tree.items()))
    return [lens for lens in found if lens.instructions]


def draft(cwes: list[str]) -> File:
    """Returns a lens with only front matter and a heading, for a proposer to fill in."""
    return File(f"---\ncwe: [{', '.join(cwes)}]\n---\n# {HEADING}\n".encode())


def bundled() -> dict[str, File]:
    """Returns the files of the lenses that ship with regraft."""
    folder = Path(__file__).with_name("bundled")
    return {path.name: File(path.read_bytes()) for path in sorted(folder.glob(f"*{SUFFIX}"))}


def _fields(front: str, where: str) -> dict[str, tuple[str, ...]]:
    import yaml

    try:
        written = yaml.load(front, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError):
        written = None
    if not isinstance(written, dict):
        raise InputError(
            f'{where}: the front matter is not YAML settings; write it like files: ["*.py"]'
        )
    fields = {}
    for key, value in written.items():
        items = value.split(",") if isinstance(value, str) else value
        if key.lower() not in ("cwe", "files"):
            raise InputError(f"{where}: `{key}` is not a setting of a lens; it has cwe and files")
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise InputError(f"{where}: `{key}` must be a list of words")
        fields[key.lower()] = tuple(filter(None, map(str.strip, items)))
    return fields
