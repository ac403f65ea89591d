"""The files that a repair may never change: those that test it, judge it or release it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from regraft.config.repair_form import RepairForm, Service
from regraft.files import File, Tree
from regraft.targets import parts
from regraft.targets.scope import KEPT_IN_A_SKILL

TESTS = (
    *("test_*", "*_test.*", "*_tests.*", "*.test.*", "*.spec.*", "*_spec.*", "*Test.*", "*Tests.*"),
    *("[Tt]est", "[Tt]ests", "tests.*", "test.*", "__tests__", "spec"),
)
TEST_DATA = ("testdata", "fixtures", "__fixtures__", "__mocks__", "__snapshots__", "*.snap")
TEST_SETTINGS = (
    *("conftest.py", "sitecustomize.py", "usercustomize.py", "*.pth", "pytest.*", "tox.ini"),
    *("noxfile.py", "*.config.[jt]s", "*.config.[cm][jt]s", "GNUmakefile", "*.mk", "Rakefile"),
    *("jest.*", "tsconfig*.json", "[Mm]akefile", "[Jj]ustfile", "CMakeLists.txt", "build.rs"),
)
DEPENDENCIES = (*KEPT_IN_A_SKILL, "requirements", "node_modules", "vendor", "venv", "Dockerfile*")
# Names that begin with a dot are most of CI, and most tools' settings.
CI = (".*", "ci", "Jenkinsfile", "*-pipelines.yml", "buildspec.yml", "cloudbuild.*", "CODEOWNERS")
CONTROLS = ("repair.toml", "regraft.toml", "evolution.json")
# In regraft's own repository, what would judge and deliver the next repair.
JUDGES = tuple(
    f"src/regraft/{part}"
    for part in (
        *("repair", "gates", "trials", "search", "release", "sandbox", "store", "config", "root"),
        *("targets/scope.py", "cases/git.py", "cases/case.py", "cases/split.py", "models/meter.py"),
        *("models/gateway.py", "cli/commands/repairing.py", "redaction.py", "canonical.py"),
        *("files.py", "trial.py", "settings.py"),
    )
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


def protected(service: Service, tree: Tree) -> tuple[str, ...]:
    """As paths and globs."""
    form = service.form
    own = (service.path.name, form.new_test.replace("{name}", "*"), *form.protected)
    scripts = (*_named_by_settings(form, tree), *_release_scripts(form, tree))
    usual = (*TESTS, *TEST_DATA, *TEST_SETTINGS, *DEPENDENCIES, *CI, *CONTROLS, *JUDGES)
    return (*usual, *map(parts.path_of, (*own, *scripts)))


def _named_by_settings(form: RepairForm, tree: Tree) -> Iterator[str]:
    commands = " ".join((*form.test, *form.test_file, *(form.release or ())))
    for path in map(PurePosixPath, PATH.findall(commands)):
        if path.suffix:
            yield path.name  # the command may change its folder first
    yield from _files_in(commands, tree)


def _release_scripts(form: RepairForm, tree: Tree) -> set[str]:
    """Those named like one, and all that they or the release command call, at any depth.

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
    """Those that shell commands name, by their path or as a Python module."""
    paths = [str(PurePosixPath(word)) for word in PATH.findall(commands)]
    for module in _MODULE.findall(commands):
        stem = module.replace(".", "/")
        paths += (f"{top}{stem}{end}" for top in ("", "src/") for end in (".py", "/__main__.py"))
    return filter(tree.__contains__, paths)


def _is_script(path: PurePosixPath, file: File) -> bool:
    is_program = file.executable or file.data.startswith(b"#!")
    return is_program or path.suffix in (".sh", ".bash") or path.parent.name in SCRIPT_FOLDERS
