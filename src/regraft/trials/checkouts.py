"""Runs a repository's tests in a sandbox, on a copy of one commit with some files changed."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from regraft import git
from regraft.config.repository import Repository, Runner
from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.redaction import Redactor, secrets_in
from regraft.sandbox import programs
from regraft.sandbox.job import Exit, Isolation, Job
from regraft.trials import reports, repository_secrets
from regraft.trials.reports import Report

MOST_FILES, MOST_BYTES = 50_000, 256 * 2**20
VIRTUAL_ENVIRONMENTS, NODE_MODULES = (".venv", "venv"), "node_modules"
REPORT, SRC_PACKAGE = "{report}", "src/__init__.py"
Sandboxed = Callable[[Isolation, Job], Exit]

# The runner's output goes to stderr, which leaves stdout for the folder, the status and the report.
_SCRIPT = """\
{links}
report="${{TMPDIR:-/tmp}}/regraft-report.xml"
export PYTEST_ADDOPTS="$PYTEST_ADDOPTS --junitxml=$report"
export PYTHONPATH={python_path}"${{PYTHONPATH:+:$PYTHONPATH}}"
echo "$PWD"
{command} </dev/null >&2
echo $?
cat "$report" 2>/dev/null
exit 0
"""


@dataclass(frozen=True)
class Checkout:
    files: Tree
    links: dict[str, str]
    secrets: set[str]  # of those files, and of the working tree's private ones

    @cached_property
    def public(self) -> Tree:
        """What a model's code may be given."""
        return repository_secrets.without(self.files)


def redactor_for(harness: Repository) -> Redactor:
    variables = "\n".join(f"{name}={value!r}" for name, value in harness.environment.items())
    return Redactor(checkout(harness.root, harness.commit).secrets | secrets_in(variables))


@lru_cache(maxsize=1)
def checkout(root: str, commit: str) -> Checkout:
    """Read from git's objects, so the working tree plays no part. Submodules are left out."""
    folder = Path(root)
    plain, links = (list(git.entries(folder, commit, links=kind)) for kind in (False, True))
    if len(plain) + len(links) > MOST_FILES or sum(e.size for e in plain + links) > MOST_BYTES:
        raise InputError(
            f"{root} holds over {MOST_FILES:,} files or {MOST_BYTES // 2**20} MB at {commit[:12]},"
            " which is too much to copy for each run of its tests"
        )
    read = zip(plain, git.contents(folder, plain), strict=True)
    targets = zip(links, git.contents(folder, links), strict=True)
    files = {entry.path: File(data, entry.executable) for entry, data in read}
    return Checkout(
        files,
        {entry.path: os.fsdecode(data) for entry, data in targets},
        repository_secrets.in_files(files) | repository_secrets.beside_commits(folder),
    )


def run_tests(
    harness: Repository,
    changed: Tree,
    only: str | None,
    secret: tuple[Path, ...],
    sandboxed: Sandboxed,
    *,
    credentials: bool,
) -> Report:
    """`changed` stands in place of the harness's paths. `only` is one file, or None for all.

    With `credentials`, the commit's secrets are there too. If a model wrote any of the code, no
    model may read that report: the code could have put a secret in any part of it.
    """
    base = checkout(harness.root, harness.commit)
    given = base.files if credentials else base.public
    files = {path: file for path, file in given.items() if path not in harness.paths}
    files |= changed
    command = _for_one(harness.test_file, only) if only else harness.test
    installed = _Installed() if harness.image else _installed(Path(harness.root), base, command[0])
    imports = python_path(harness, SRC_PACKAGE in files)
    script = _SCRIPT.format(
        links="\n".join(map(_link, (base.links | dict(installed.links)).items())),
        python_path=":".join(f'"$PWD"/{shlex.quote(p)}' for p in imports),
        command=" ".join('"$report"'.join(map(shlex.quote, w.split(REPORT))) for w in command),
    )
    job = Job(
        files,
        ("/bin/sh", "-s"),
        os.fsencode(script),
        harness.limits,
        secret=secret,
        environment=harness.environment,
        programs=installed.programs,
        folders=installed.folders,
        loopback=True,
    )
    ended = sandboxed(harness.isolation, job)
    folder, status, junit = f"{ended.stdout.decode(errors='replace')}\n\n".split("\n", 2)
    output = ended.stderr.decode(errors="replace")
    if folder:  # under Landlock it has another name each time
        junit, output = (text.replace(f"{folder}/", "") for text in (junit, output))
    redactor = redactor_for(harness)
    if ended.failure:
        said = f"{reports.ending(output, redactor)}\nThe tests {ended.failure}.".strip()
        return Report(passed={}, ran={}, failed=(reports.STATUS,), asserted=False, said=said)
    return reports.read(harness.patterns, junit, output, clean=status == "0", redactor=redactor)


@dataclass(frozen=True)
class _Installed:
    """The project's dependencies, which the job sees read-only, in their usual places."""

    links: tuple[tuple[str, str], ...] = ()
    programs: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()


def _installed(root: Path, base: Checkout, program: str) -> _Installed:
    """A sandbox shows a whole installation when it is given one file of it."""
    folders = [
        root / name for name in VIRTUAL_ENVIRONMENTS if (root / name / "pyvenv.cfg").is_file()
    ]
    on_path = [str(folder / "bin" / "python") for folder in folders[:1]]
    is_own = any((folder / "bin" / program).exists() for folder in folders[:1])
    if program.startswith("/") or ("/" not in program and not is_own):
        on_path += map(str, filter(None, [programs.on_host(program)]))
    tracked = {path.partition("/")[0] for path in (*base.files, *base.links)}
    modules = [root / name for name in {NODE_MODULES} - tracked if (root / name).is_dir()]
    links = tuple((f.name, str(f)) for f in (*folders[:1], *modules) if f.name not in tracked)
    return _Installed(links, tuple(on_path), tuple(map(str, modules)))


def python_path(runner: Runner, src_is_package: bool) -> tuple[str, ...]:
    """Ahead of any installed copy of the project. An editable one would be the user's tree."""
    return runner.python_path or ((".",) if src_is_package else ("src", "."))


def _for_one(command: tuple[str, ...], file: str) -> tuple[str, ...]:
    path = PurePosixPath(file)
    for mark, value in {"{file}": file, "{stem}": path.stem, "{folder}": path.parent}.items():
        command = tuple(word.replace(mark, str(value)) for word in command)
    return command


def _link(link: tuple[str, str]) -> str:
    path, target = link
    folder = shlex.quote(str(PurePosixPath(path).parent))
    return f"mkdir -p -- {folder}; ln -s -- {shlex.quote(target)} {shlex.quote(path)}"
