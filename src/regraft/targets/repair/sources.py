"""Chooses the files of a repository that a model is shown, and so may change.

A repair may never change the files that test it, judge it or release it.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from regraft.engine.edits import parts
from regraft.engine.edits.scope import KEPT_IN_A_SKILL, Scope
from regraft.files import File, Tree, changed, looks_like_credential
from regraft.redaction import holds_secret
from regraft.store.snapshot import SKIPPED
from regraft.targets.repair import test_runs
from regraft.targets.repair.config import RepairConfig, RepairForm

TESTS = (
    "test_*", "*_test.*", "*_tests.*", "*.test.*", "*.spec.*", "*_spec.*", "*Test.*", "*Tests.*",
    "[Tt]est", "[Tt]ests", "tests.*", "test.*", "__tests__", "spec",
)  # fmt: skip
TEST_DATA = ("testdata", "fixtures", "__fixtures__", "__mocks__", "__snapshots__", "*.snap")
TEST_SETTINGS = (
    "conftest.py", "sitecustomize.py", "usercustomize.py", "*.pth", "pytest.*", "tox.ini",
    "noxfile.py", "*.config.[jt]s", "*.config.[cm][jt]s", "GNUmakefile", "*.mk", "Rakefile",
    "jest.*", "tsconfig*.json", "[Mm]akefile", "[Jj]ustfile", "CMakeLists.txt", "build.rs",
)  # fmt: skip
DEPENDENCIES = (*KEPT_IN_A_SKILL, "requirements", "node_modules", "vendor", "venv", "Dockerfile*")
# ".*" covers most CI files, and most tools' settings.
CI = (".*", "ci", "Jenkinsfile", "*-pipelines.yml", "buildspec.yml", "cloudbuild.*", "CODEOWNERS")
CONFIGS = ("repair.toml", "regraft.toml", "evolution.json")
# For repairs of regraft itself: the code that would judge and deliver the next repair.
JUDGES = tuple(
    f"src/regraft/{part}"
    for part in [
        "agent/config.py",
        "agent/supervisor",
        "canonical.py",
        "cases/case.py",
        "cases/split.py",
        "engine",
        "files.py",
        "gates",
        "git.py",
        "models/gateway.py",
        "models/meter.py",
        "redaction.py",
        "sandbox",
        "settings.py",
        "store",
        "targets/config",
        "targets/repair",
        "trial.py",
        "ui/cli/commands/repair.py",
    ]
)

# Where each task runner keeps the commands that it runs.
TASK_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("Justfile", "justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
SCRIPT_FOLDERS = frozenset({"scripts", "script", "tools", "bin"})

PATH = re.compile(r"[\w./@+-]+")
_MODULE = re.compile(r" -m ?([\w.]+)")
_RELEASES = re.compile(r"(?<![a-z])(release|deploy|publish)(?![a-z])", re.IGNORECASE)

_WORD = re.compile(r"[^\W\d]\w{2,}")


def protected(service: RepairConfig, tree: Tree) -> tuple[str, ...]:
    """Returns the paths and globs that a repair may not change."""
    form = service.form
    own = (service.path.name, form.new_test.replace("{name}", "*"), *form.protected)
    scripts = (*_named_by_settings(form, tree), *_release_scripts(form, tree))
    usual = (*TESTS, *TEST_DATA, *TEST_SETTINGS, *DEPENDENCIES, *CI, *CONFIGS, *JUDGES)
    return (*usual, *map(parts.path_of, (*own, *scripts)))


def _named_by_settings(form: RepairForm, tree: Tree) -> Iterator[str]:
    """Yields the files that the test and release commands name."""
    commands = " ".join((*form.test, *form.test_file, *(form.release or ())))
    for path in map(PurePosixPath, PATH.findall(commands)):
        if path.suffix:
            yield path.name  # the command may change its folder first
    yield from _files_in(commands, tree)


def _release_scripts(form: RepairForm, tree: Tree) -> set[str]:
    """Returns the scripts named like a release, and all that they or the release command call.

    A release runs on the host, with the owner's keys, and no test would show a change to it.
    """
    scripts = defaultdict(list)  # by name, since a caller often computes the folder
    for path, file in tree.items():
        if _is_script(PurePosixPath(path), file):
            scripts[PurePosixPath(path).name].append(path)

    def called(text: str, *, only_scripts: bool = False) -> Iterator[str]:
        for word in set(PATH.findall(text)):
            yield from scripts.get(PurePosixPath(word).name, ())
            yield from filter(tree.__contains__, TASK_FILES.get(word, ()))
        if not only_scripts:
            yield from _files_in(text, tree)

    pending = [path for name in scripts if _RELEASES.search(name) for path in scripts[name]]
    pending += called(" ".join(form.release or ()))
    found = set[str]()
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            # Other files, such as a Makefile, also name the program's source, which may change.
            is_script = _is_script(PurePosixPath(path), tree[path])
            pending += called(tree[path].data.decode(errors="replace"), only_scripts=not is_script)
    return found


def _files_in(commands: str, tree: Tree) -> Iterator[str]:
    """Returns the files that shell commands name, by their path or as a Python module."""
    paths = [str(PurePosixPath(word)) for word in PATH.findall(commands)]
    for module in _MODULE.findall(commands):
        stem = module.replace(".", "/")
        paths += (f"{top}{stem}{end}" for top in ("", "src/") for end in (".py", "/__main__.py"))
    return filter(tree.__contains__, paths)


def _is_script(path: PurePosixPath, file: File) -> bool:
    is_program = file.executable or file.data.startswith(b"#!")
    return is_program or path.suffix in (".sh", ".bash") or path.parent.name in SCRIPT_FOLDERS


@dataclass(frozen=True)
class SizeLimits:
    """How much source a model is shown."""

    files: int
    largest: int  # in bytes, for the files that a failure names
    bytes: int  # the total past which no other file is added


DEFAULT_SIZE, BRIEF_SIZE = SizeLimits(8, 200_000, 60_000), SizeLimits(1, 12_000, 6000)


class SourceSelector:
    """Picks the files to show a model, from clues such as a traceback."""

    def __init__(self, service: RepairConfig, tree: Tree, limits: SizeLimits) -> None:
        self._masked = set(changed(tree, test_runs.without_secrets(tree)))
        self._limits, self._suffix = limits, PurePosixPath(service.form.new_test).suffix
        self._scope, self._tests = Scope(["."], protected(service, tree)), Scope(["."], TESTS)
        self.texts: dict[str, str] = {}
        self.withheld: list[str] = []  # files that were not shown because they hold a secret
        for path, file in tree.items():
            if len(file.data) <= limits.largest and b"\0" not in file.data and _may_be_shown(path):
                with suppress(UnicodeDecodeError):
                    self.texts[path] = file.data.decode()

    def editable(self, clues: str) -> list[str]:
        """Returns the files that the clues name, then those that best match their rarer words."""
        named = [path for path in self._named(clues) if self._scope.is_editable(path)]
        chosen, size = list[str](), 0
        for path in dict.fromkeys([*named, *self._ranked(clues, named)]):
            after = size + len(self.texts[path].encode())
            fits = after <= (self._limits.largest if path in named else self._limits.bytes)
            if fits and self._scope.is_editable(path) and self._is_shown(path):
                chosen, size = [*chosen, path], after
            if len(chosen) == self._limits.files:
                break
        return chosen

    def example(self, clues: str) -> str | None:
        """Returns one of the repository's own tests, to show a model how they are written."""
        alike = (p for p in (*self._ranked(clues, []), *self.texts) if p.endswith(self._suffix))
        tests = (path for path in alike if self._tests.is_protected(path))
        return next(
            (p for p in tests if "test" in self.texts[p].lower() and self._is_shown(p)), None
        )

    def _is_shown(self, path: str) -> bool:
        """Returns whether a file may be shown, and notes it in `withheld` if it has a secret.

        Masking the secret would not do, since the model writes the file back.
        """
        if path not in self.withheld and (path in self._masked or holds_secret(self.texts[path])):
            self.withheld.append(path)
        return path not in self.withheld and bool(self.texts[path].strip())

    def _named(self, clues: str) -> Iterator[str]:
        """Yields the files that the clues name, innermost frame first.

        Paths are matched by their ends, since a traceback shows wherever the program was installed.
        """
        by_name = defaultdict(list)
        for path in self.texts:
            by_name[PurePosixPath(path).name].append(path)
        mentions = PATH.findall(clues.replace("\\", "/"))
        for mention in mentions[:: -1 if "most recent call last" in clues else 1]:
            steps = PurePosixPath(mention.rstrip(".")).parts[::-1]
            found = (
                [(_common_suffix(steps, path), path) for path in by_name[steps[0]]] if steps else []
            )
            if found and (best := max(found))[0] >= min(2, len(steps), best[1].count("/") + 1):
                yield best[1]

    def _ranked(self, clues: str, named: list[str]) -> list[str]:
        """Returns the files that share words with the clues, the best match first."""
        wanted = set(_WORD.findall(clues))
        # A named file mentions the names of the files that it imports.
        near = {word for path in named for word in _WORD.findall(self.texts[path])}
        matches = {
            path: wanted.intersection(_WORD.findall(text)) for path, text in self.texts.items()
        }
        stems = {path: PurePosixPath(path).stem for path in matches}
        file_counts = Counter(word for path in matches for word in {*matches[path], stems[path]})

        def score(path: str) -> float:
            def rarity(word: str) -> float:
                return math.log(1 + len(matches) / file_counts[word])

            stem = stems[path]
            weight = (3 if stem in wanted else 0) + (1 if stem in near else 0)
            by_name = weight * rarity(stem)
            length = math.log2(2 + len(self.texts[path]) / 4000)  # long files match by chance
            by_text = math.fsum(map(rarity, matches[path])) / length
            return (by_name + by_text) * (1 if path.endswith(self._suffix) else 0.3)

        return sorted(filter(score, matches), key=score, reverse=True)


def _may_be_shown(path: str) -> bool:
    is_plain = path.isprintable() and not parts.parse(path) and SKIPPED.isdisjoint(path.split("/"))
    return is_plain and not looks_like_credential(path)


def _common_suffix(steps: tuple[str, ...], path: str) -> int:
    """Returns how many trailing components the two paths share. `steps` is already reversed."""
    same = [a == b for a, b in zip(steps, path.split("/")[::-1], strict=False)]
    return [*same, False].index(False)
