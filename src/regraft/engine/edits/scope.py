"""What an edit may change in a target, and what it may not add.

`Scope` is the editable paths and parts, less the protected ones. `RunDetails` finds additions that
have no place in a lasting file: secrets, and ids or paths that mean something only in this run.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from regraft import files
from regraft.engine.edits import parts
from regraft.engine.edits.parts import Part
from regraft.errors import InputError
from regraft.files import Tree
from regraft.redaction import holds_secret

# A skill runs on its user's machine, so a search may not choose what it installs there.
KEPT_IN_A_SKILL = (
    "*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*-lock.yaml", "*.lock.json",
    "requirements*.txt", "requirements*.in", "constraints*.txt", "pylock*.toml", "Pipfile",
    "pyproject.toml", "setup.py", "setup.cfg", "environment.yml", "environment.yaml",
    "package.json", "npm-shrinkwrap.json", "deno.json", "deno.jsonc", "composer.json",
    "Cargo.toml", "go.mod", "go.sum", "Gemfile", "*.gemspec", "*.csproj",
    "pom.xml", "build.gradle", "build.gradle.kts", "LICENSE", "LICENSE.*",
)  # fmt: skip
# No version of a skill holds these, so an install would write over its author's.
BESIDE_A_SKILL = ("[Ee]vals/*", "regraft*.toml")

_WORD = re.compile(r"[^\W_]+")
_SANDBOX = re.compile(r"(?<![\w./~-])/sandbox/\w+|regraft-job-\w+")
_RECORDED = re.compile(r"(?<![\w-])(?:run-\d{1,9}|[0-9a-f]{12,64})(?![\w-])")
# Shorter ids are ordinary words. One of digits alone could be any number.
_UNAMBIGUOUS = re.compile(r"(?=.*[^\W\d_])(?:(?=.*\d)\S{8,}|\S{20,})")


class Scope:
    """The files and parts that may change."""

    def __init__(
        self,
        editable: Sequence[str],
        protected: Sequence[str] = (),
        *,
        skill: bool = False,
        extensions: tuple[str, ...] = (),
    ) -> None:
        self._extensions = extensions
        self.paths, self.parts = _divided(editable)
        self._globs, self._kept_parts = _divided(protected)
        self._defaults = (*KEPT_IN_A_SKILL, *BESIDE_A_SKILL) if skill else ()
        self._named = {parts.path_of(entry) for entry in editable}
        self._listed = ", ".join(editable)

    def check(self, tree: Tree) -> None:
        """Raises InputError for an entry that does not mean one thing in these files."""
        for part in self._kept_parts:
            parts.locate(tree, part)
        for part in self.parts:
            parts.outside(tree, self._parts_of(part.path))
            if files.within(part.path, self.paths):
                raise InputError(f"{part} is in a file that is editable as a whole; name only one")
        for path in (*self.paths, *self._globs):
            if (name := path.partition("#")[0]) != path and name in tree and path not in tree:
                raise InputError(
                    f"{path}: only Markdown, text, JSON, TOML, YAML and Python files have parts;"
                    " name the whole file"
                )
        if all(map(self._is_kept, self._named)):
            raise InputError("all that is editable is also protected; protect less")
        if code := sorted(path for path in self._named & tree.keys() if not self._is_data(path)):
            raise InputError(
                f"{self._not_data(code[0])}; take it out of editablePaths, or set kind to source"
            )

    def is_protected(self, path: str) -> bool:
        return self._is_kept(path) or not self._is_data(path)

    def _is_data(self, path: str) -> bool:
        """Returns whether the file is of the target's kind. A manifest can run code, so none is."""
        return not self._extensions or (
            path.lower().endswith(self._extensions) and not matches(path.lower(), KEPT_IN_A_SKILL)
        )

    def _not_data(self, path: str) -> str:
        endings = ", ".join(self._extensions)
        return f"{path} may not change: this kind allows only {endings} files, and no manifest"

    def _is_kept(self, path: str) -> bool:
        return matches(path, self._globs) or (
            path not in self._named and matches(path, self._defaults)
        )

    def is_editable(self, path: str) -> bool:
        """Returns whether the whole file may change."""
        return files.within(path, self.paths) and not self.is_protected(path)

    def problem(self, parent: Tree, proposed: Tree, path: str) -> str | None:
        """Returns why this file may not change as it does, or None."""
        if self._is_kept(path):
            return f"{path} is protected"
        if not self._is_data(path):
            return self._not_data(path)
        if path not in parent and (twin := files.namesake(path, {*parent, *proposed})):
            return f"{path} would be the same as {twin} on macOS and Windows"
        own = self._parts_of(path)
        if not own and not files.within(path, self.paths):
            return f"{path} is not editable; only {self._listed} may change"
        try:
            for part in self._kept_parts:
                if part.path == path and parts.read(parent, part) != parts.read(proposed, part):
                    return f"{part} is protected"
            if own and (
                parts.outside(parent, own) != parts.outside(proposed, own)
                or parent[path].executable != proposed[path].executable
            ):
                return f"it changes {path} outside {', '.join(repr(part.name) for part in own)}"
        except InputError as error:
            return f"after the edit, {error}"
        return None

    def has_parts(self) -> bool:
        return bool(self.parts or self._kept_parts)

    def _parts_of(self, path: str) -> list[Part]:
        return [part for part in self.parts if part.path == path]


def _divided(entries: Sequence[str]) -> tuple[list[str], list[Part]]:
    parsed = {entry: parts.parse(entry) for entry in entries}
    return [e for e, part in parsed.items() if not part], [p for p in parsed.values() if p]


def matches(path: str, globs: Sequence[str]) -> bool:
    """Returns whether a glob matches the path or one of its folders.

    A glob with no slash matches at any depth.
    """
    pure = PurePosixPath(path)
    names = [*pure.parts, path, *map(str, pure.parents[:-1])]
    return files.within(path, globs) or any(
        fnmatchcase(name, form)
        for glob in globs
        for form in {glob, glob.replace("**/", "")}
        for name in names
    )


class RunDetails:
    """The ids of a run's cases, and of the store's runs and versions."""

    def __init__(
        self, case_ids: Iterable[str] = (), recorded: Callable[[str], bool] = lambda _: False
    ) -> None:
        """`recorded` says whether the store has a run of that id, or a version that starts so."""
        self._recorded = recorded
        self._by_word: defaultdict[str, list[str]] = defaultdict(list)
        for name in filter(_UNAMBIGUOUS.fullmatch, case_ids):
            words = _WORD.findall(name)
            self._by_word[max(words, key=lambda w: (not w.isalpha(), len(w)))].append(name)

    def problem(self, parent: Tree, proposed: Tree) -> str | None:
        """Describes the first such detail in an added line. One that the file had is allowed."""
        for path in files.changed(parent, proposed):
            before, after = (
                tree[path].data.decode(errors="replace") if path in tree else ""
                for tree in (parent, proposed)
            )
            old = set(map(str.strip, before.splitlines()))
            added = "\n".join(line for line in after.splitlines() if line.strip() not in old)
            if holds_secret(added):
                return f"it adds to {path} what looks like a secret"
            for kind, text in self._in(added):
                if not _mentions(before, text):
                    return f"it adds {kind} to {path} ({text}), which means nothing after this run"
        return None

    def _in(self, text: str) -> Iterator[tuple[str, str]]:
        for path in dict.fromkeys(_SANDBOX.findall(text)):
            yield "a path of the sandbox", path
        for name in filter(self._recorded, dict.fromkeys(_RECORDED.findall(text))):
            yield "the id of a run or version", name
        for word in dict.fromkeys(_WORD.findall(text)):
            for name in self._by_word.get(word, ()):
                if _mentions(text, name):
                    yield "the id of a case", name


def _mentions(text: str, name: str) -> bool:
    return name in text and re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text) is not None
