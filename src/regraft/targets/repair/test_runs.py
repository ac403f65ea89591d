"""Runs a repository's tests in a sandbox, on a copy of one commit with some files changed.

Reads what a test runner said. An exit status of 0 is not enough: the tests must be named.

The secrets that a repository's tests and failures can show, known by their values.
"""

import os
import re
import shlex
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import re2

from regraft import git
from regraft.errors import InputError
from regraft.files import File, Tree, looks_like_credential
from regraft.redaction import MASK, Redactor, secrets_in
from regraft.sandbox import programs
from regraft.sandbox.job import Exit, Isolation, Job
from regraft.settings import Settings
from regraft.targets.repair.repository import Patterns, Repository, Runner

STATUS = "(the command's exit status)"
COUNTED = "(tests that unittest counts)"
SHOWN, SEARCHED = 3000, 20_000

_SUMMARY = re.compile(r"^Ran (\d{1,9}) tests? in \S+\n\n(?:OK|FAILED)(.*)$", re.MULTILINE)
_BROKEN = re.compile(r"^(FAIL|ERROR): (\w+ \([\w.]+\))", re.MULTILINE)
_NOT_RUN = re.compile(r"(?:skipped|expected failures)=(\d{1,9})")


Found = tuple[Counter[str], Counter[str], list[str], bool]

LARGEST = 2**20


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


class Report(Settings):
    # Counted, since several tests can have one name.
    passed: dict[str, int]
    ran: dict[str, int]
    failed: tuple[str, ...]
    asserted: bool  # some failed, and each of those by an assertion
    said: str  # the end of the output, redacted


def read(
    patterns: Patterns, junit: str, output: str, *, clean: bool, redactor: Redactor | None = None
) -> Report:
    """`clean` is whether the command exited with 0."""
    redactor = redactor or Redactor()
    passed, ran, failed, asserted = (
        _junit(patterns, junit) or _unittest(output) or _matched(patterns, output)
    )

    def masked(names: Counter[str]) -> Counter[str]:
        """A test's name can hold its parameters."""
        found = Counter[str]()
        for name, count in names.items():
            found[redactor.text(name)] += count
        return +found

    return Report(
        passed=masked(passed),
        ran=masked(ran),
        failed=(*sorted(masked(Counter(failed))), *[STATUS] * (not clean)),
        asserted=asserted and bool(failed),
        said=ending(output, redactor),
    )


def ending(output: str, redactor: Redactor) -> str:
    # Masked first, since a cut could take away what a secret is known by.
    return redactor.text(output.strip()[-SEARCHED:])[-SHOWN:]


def _junit(patterns: Patterns, xml: str) -> Found | None:
    with suppress(ElementTree.ParseError):
        passed, failed, asserted = Counter[str](), [], True
        for test in ElementTree.fromstring(xml).iter("testcase"):
            name = "::".join(filter(None, (test.get("classname"), test.get("name"))))
            if faults := [each for each in test if each.tag in ("failure", "error")]:
                failed.append(name)
                for fault in faults:
                    told = "\n".join([*fault.attrib.values(), fault.text or ""])
                    asserted &= fault.tag == "failure" and bool(_names(patterns.assertion, told))
            elif test.find("skipped") is None:
                passed[name] += 1
        return passed, passed + Counter(failed), failed, asserted
    return None


def _unittest(output: str) -> Found | None:
    """It names only the tests that fail."""
    if not (summaries := _SUMMARY.findall(output)):
        return None
    ran = sum(int(count) - sum(map(int, _NOT_RUN.findall(rest))) for count, rest in summaries)
    broken = _BROKEN.findall(output)
    failed = list({name for _, name in broken})
    asserted = all(kind == "FAIL" for kind, _ in broken)
    return Counter({COUNTED: ran - len(failed)}), Counter({COUNTED: ran}), failed, asserted


def _matched(patterns: Patterns, output: str) -> Found:
    passed, failed = Counter(_names(patterns.passed, output)), _names(patterns.failed, output)
    return passed, passed + Counter(failed), failed, bool(_names(patterns.assertion, output))


def _names(pattern: str, text: str) -> list[str]:
    compiled: Any = re2.compile(pattern)
    found = filter(None, map(compiled.search, text.splitlines()))
    return [" ".join(filter(None, match.groups())).strip() for match in found]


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


@dataclass(frozen=True)
class Checkout:
    files: Tree
    links: dict[str, str]
    secrets: set[str]  # of those files, and of the working tree's private ones

    @cached_property
    def public(self) -> Tree:
        """What a model's code may be given."""
        return without(self.files)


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
        in_files(files) | beside_commits(folder),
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
        said = f"{ending(output, redactor)}\nThe tests {ended.failure}.".strip()
        return Report(passed={}, ran={}, failed=(STATUS,), asserted=False, said=said)
    return read(harness.patterns, junit, output, clean=status == "0", redactor=redactor)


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
