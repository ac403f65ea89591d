"""Input past a limit is refused by a process that has too little memory and time to read it."""

import json
import os
import resource
import subprocess
import zipfile
from pathlib import Path

import pytest
from openpyxl import Workbook

from tests.readers.samples import READERS
from tests.support.command import COMMAND, regraft

pytestmark = pytest.mark.slow

MEMORY, CPU_SECONDS = 2**30, 20
COMMANDS = {name: reader.command for name, reader in READERS.items() if reader.command}
COMMANDS |= {
    "notes/returns.md": "ingest notes --model small --base-url http://127.0.0.1:9/v1"
    " --allow-source-access",
    "fixtures.toml": "lens approve miss-1 --fixtures fixtures.toml --allow-source-access",
}
# These go on without the line or the file, and say so. A tool is named without its suffix.
TOO_LARGE = dict.fromkeys(("claude.jsonl", "codex.jsonl", "aworld.log"), "Skipped: 1 too long")
TOO_LARGE["code/a.py"] = "Files to read: 2"
TOO_DEEP = {"shout.py": "too many nested", "steps.json": "nested more than 100 deep"}
# A skill's header is the agent's business, and one that cannot be read is left alone.
UNREAD = "Cases: 1 development"


@pytest.fixture
def project(project):
    regraft("lens", "capture", "--input", "miss.json", cwd=project)
    return project


def capped(command, folder):
    """Returns the command's output. A cap that it reaches shows as a signal or a traceback."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    # Each thread of a numerical library would reserve address space of its own.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", "COLUMNS": "1000"}
    done = subprocess.run(
        [*COMMAND, *command.split()],
        cwd=folder,
        env=env,
        preexec_fn=cap,
        capture_output=True,
        text=True,
    )
    said = done.stdout + done.stderr
    assert done.returncode in (0, 1) and "Traceback" not in said, said[-2000:]
    assert len(said) < 20_000
    return said


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_larger_than_memory_is_refused_or_skipped(project, name):
    os.truncate(project / name, 2 * MEMORY)
    assert TOO_LARGE.get(name, Path(name).name) in capped(COMMANDS[name], project)


@pytest.mark.parametrize("name", COMMANDS)
def test_an_endless_file_is_not_read(project, name):
    (project / name).unlink()
    (project / name).symlink_to("/dev/zero")
    assert capped(COMMANDS[name], project)


def nested(name):
    deep = "[" * 30_000 + "]" * 30_000
    if name.endswith(".md"):
        return f"---\nname: {deep}\n---\nText.\n"
    if name.endswith((".toml", ".py")):
        return f"a = {deep}\n"
    return f'{{"id": "a", "input": {deep}, "expected": 1, "score": 1}}\n'


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in COMMANDS
        if not name.endswith(".csv")
        and name not in ("prompt.md", "AGENTS.md", "code/a.py", "notes/returns.md")
    ],
)
def test_deep_nesting_is_refused(project, name):
    (project / name).write_text(nested(name))
    said = TOO_DEEP | {"menus/SKILL.md": UNREAD}
    assert said.get(name, Path(name).name) in capped(COMMANDS[name], project)


@pytest.mark.parametrize("name", ["settings.yaml", "menus/SKILL.md", "money.md"])
def test_yaml_aliases_are_never_spelled_out(project, name):
    rows = ["a0: &a0 [x, x]", *(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60))]
    rows += [f"{key}: *a59" for key in ("name", "description", "cwe", "files")]
    text = "\n".join([*rows, "tool: {about: *a59}", ""])
    (project / name).write_text(f"---\n{text}---\nText.\n" if name.endswith(".md") else text)
    assert (name if name == "money.md" else UNREAD) in capped(COMMANDS[name], project)


@pytest.mark.parametrize(
    ("name", "header", "row", "said"),
    [
        ("cases.csv", "input,expected\n", "a,b\n", "more than 100,000 rows"),
        ("cases.jsonl", "", json.dumps({"input": 1, "expected": 2}) + "\n", "than 100,000 rows"),
        ("cases.json", "[", "{},", "more than 100,000 rows"),
        ("results.csv", "id,score\n", "a,1\n", "more than 1,000,000 rows"),
    ],
)
def test_rows_past_the_limit_are_not_kept(project, name, header, row, said):
    (project / name).write_text(header + row * (100 * 2**20 // len(row)))
    assert said in capped(COMMANDS[name], project)


def test_a_workbook_that_unpacks_to_more_than_memory_is_refused(project):
    Workbook().save(path := project / "cases.xlsx")
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/sharedStrings.xml", "w") as part,
    ):
        for _ in range(MEMORY >> 20):
            part.write(b" " * 2**20)
    assert "64 MiB" in capped("cases cases.xlsx", project)
