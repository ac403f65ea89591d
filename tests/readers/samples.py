"""Each reader of users' files, with a small good file, its command, and the function behind it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from regraft import logs
from regraft.agent import config as owner
from regraft.agent.tools import program
from regraft.cases.reader import CaseFormat, read_cases
from regraft.cases.task_rows import TaskContext
from regraft.engine.edits import parts, skills
from regraft.engine.edits.scope import Scope
from regraft.engine.results.importing import import_checkpoint
from regraft.engine.results.reader import read_results
from regraft.engine.validation import validated
from regraft.models.relay import recordings
from regraft.progress import Progress
from regraft.store.store import open_store
from regraft.targets.config import load
from regraft.targets.config.overrides import Overrides
from regraft.targets.mining import passages
from regraft.targets.repair import config as repair_form
from regraft.targets.repair import runner_reports, uses
from regraft.targets.repair.repository import Patterns
from regraft.targets.review import config as review_form
from regraft.targets.review import fixtures, lens, misses
from regraft.targets.review.leads import Code
from tests.logs import made_up


@dataclass(frozen=True)
class Reader:
    file: str  # in the project's folder, which is also regraft's home
    text: str
    command: str | None  # None where it takes a model, a run or an earlier command
    # Returns the file's content, without line numbers or other positions.
    read: Callable[[Path], object]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def document(value):
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


# No test calls this model: a dry run only needs it to be named.
MODEL = '[model]\nname = "small"\nbase_url = "http://127.0.0.1:9/v1"\ntemperature = 0.5\n'
CASES = [
    {"id": "a", "input": "Où est la gare, s'il vous plaît?", "expected": "travel"},
    {"id": "b", "input": 'Say "hello"', "expected": "greeting"},
    {"id": "c", "input": "Fix the café", "expected": "billing"},
]
CASES_CSV = 'id,input,expected\na,"Où est la gare, s\'il vous plaît?",travel\nb,"Say ""hello""",'
CASES_CSV += "greeting\nc,Fix the café,billing\n"
RESULTS_CSV = "id,score,cost,latency\na,1,0.25,1500.5\nb,0.5,1.75,12\nc,0,0.05,3.25\n"
LANES = ("development", "held-out", "negative-control")
EVOLUTION = {
    "schemaVersion": 1,
    "sourceRoot": "worker",
    "storePath": "store",
    "objective": "Doublé.",
    "sourcePaths": ["run.sh"],
    "editablePaths": ["run.sh"],
    "command": ["sh", "run.sh"],
    "computeUsdPerSecond": 0.0005,
    "promotionPolicy": {"minimumCases": 3},
    "cases": [{"id": f"n{n}", "lane": LANES[n % 3], "input": n, "expected": n} for n in range(9)],
}
RUN = {"task_id": "é", "score": 1.0, "passed": True, "status": "success", "execution_time": 2.5}
CHECKPOINT = document({"model": "m", "summary": {"total_runs": 1, "passed": 1}, "results": [RUN]})
COUNTS = {"policy_violations": 0, "replay_divergences": 0, "unpaired_tool_calls": 0}
MANIFEST = {
    "checkpoint_sha256": hashlib.sha256(CHECKPOINT.encode()).hexdigest(),
    "role": "candidate",
    "version": "b" * 12,
    "corpus": "tâches",
    "envelope": {"seed": 0},
    "results": [{"index": 0, "repeat": 1, "lane": "held-out", "cost": 0.02, **COUNTS}],
}
PAGE = {"status": 200, "content": {"size": 5, "mimeType": "text/plain", "text": "café"}}
VISIT = {"request": {"method": "GET", "url": "https://example.com/menu"}, "response": PAGE}
FIXTURES = """\
[[positives]]
path = "code/a.py"
line = 1

[[held_out]]
path = "code/b.py"
lines = [1, 1]

[[negative_controls]]
path = "code/c.py"
clean_provenance = "Checked at the café."
"""
JUNIT = """\
<?xml version="1.0" encoding="utf-8"?>
<testsuites>
  <testsuite name="all">
    <testcase classname="t" name="café"/>
    <testcase classname="t" name="b"><failure message="assert 1 == 2">no</failure></testcase>
  </testsuite>
</testsuites>
"""
FAILURE = {"run": "1", "ok": False, "task": "café", "error": "KeyError: 'x'"}
PROMPT = f'[cases]\nfile = "cases.csv"\n{MODEL}[target]\nprompt = "prompt.md"\n'
AGENT = f'[cases]\nfile = "tasks.csv"\n{MODEL}[target]\nskill = "menus"\n[agent]\n'
AGENT += 'preset = "command"\ncommand = ["true"]\nrecordings = ["web.har"]\n'
PARTS = {
    "settings.json": document({"tool": {"about": "Café.", "tries": 3}}),
    "settings.toml": '[tool]\nabout = "Café."\ntries = 3\n',
    "settings.yaml": "tool:\n  about: Café.\n  tries: 3\n",
}
COMPANIONS = {
    "baseline.csv": "id,score,cost,latency\na,0,1,1\nb,0,1,1\nc,0,1,1\n",
    "agent-project.toml": AGENT,
    "examples.toml": f'{PROMPT}examples = "examples.jsonl"\n',
    "worker/run.sh": "cat\n",
    **{f"code/{name}.py": f"{name} = eval(input())\n" for name in "bc"},
    **{
        f"edit-{name}.toml": f'{PROMPT}paths = ["prompt.md", "{name}"]\n'
        f'editable = ["{name}#{"tool.about" if name in PARTS else "Menus"}"]\n'
        for name in (*PARTS, "AGENTS.md")
    },
}


def _cases(path, **options):
    found = read_cases(path, CaseFormat(), **options).cases
    return [(case.id, case.input, case.expected, case.verify) for case in found]


def _results(path):
    found = read_results(path)
    return found.ids, *(str(column) for column in (found.score, found.cost, found.latency))


def _imported(checkpoint, manifest):
    import_checkpoint(
        checkpoint, manifest, output := manifest.with_name("imported.jsonl"), Path.write_bytes
    )
    return json.loads(output.read_text()) | {"checkpoint": None}


def _checkpoint(path):
    digest = {"checkpoint_sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    (manifest := path.with_name("its-manifest.json")).write_text(document(MANIFEST | digest))
    return _imported(path, manifest)


def _project(path):
    project = load.load(path)
    return project.plan, project.cases


def _request(path):
    project = load.load(path.with_name("examples.toml"))
    messages = project.plan.target.request(project.files, "asked").messages
    return [(message.role, message.text.splitlines()) for message in messages]


def _part(path):
    project = load.load(path.with_name(f"edit-{path.name}.toml"))
    Scope(project.plan.editable).check(project.files)
    return parts.read(project.files, parts.parse(project.plan.editable[0])).split()


def _log(path):
    return [replace(found, source="") for found in logs.read([path], lambda _: None)]


def _documents(path):
    _, files, unopened = passages.find([path.parent])
    found, left_out = passages.split(files)
    return [one.text.strip() for own in found.values() for one in own] or unopened + left_out


def _skill(path):
    skill = skills.read(path.read_bytes(), "its-folder")
    return skill.name, skill.description, skill.body.split()


def _miss(path):
    return validated(misses.ReportedMiss, fixtures.settings_in(path), str(path))


def _failures(path):
    store = path.with_name(f"store-{hashlib.sha256(path.read_bytes()).hexdigest()}")
    with open_store(store, create=True) as opened:
        uses.UseRecorder(opened, path.parent / "code", Progress()).read_file(path)
        return [(use.run, use.task, use.failure) for use in uses.recorded(opened)]


def _from_bytes(read):
    return lambda path: read(path.read_bytes(), path.name)


def _case_file(name, text):
    return Reader(name, text, f"cases {name}", _cases)


def _log_file(name, text):
    return Reader(name, text, f"trajectories {name}", _log)


def _part_file(name, text):
    return Reader(name, text, f"evolve edit-{name}.toml --dry-run", _part)


IMPORT = "import checkpoint.json --manifest manifest.json --output imported.jsonl"
_READERS = (
    _case_file("cases.csv", CASES_CSV),
    _case_file("cases.json", document(CASES)),
    _case_file("cases.jsonl", lines(CASES)),
    Reader(
        "tasks.csv",
        "id,input,workspace,verify,checks\na,Fix the café,code,sh a.py,a.py\nb,Tidy,code,true,\n",
        "cases tasks.csv",
        lambda path: _cases(path, need_expected=False, around=TaskContext()),
    ),
    Reader("results.csv", RESULTS_CSV, "compare baseline.csv results.csv --benchmark", _results),
    Reader(
        "results.jsonl",
        lines({"id": name, "score": 0.5, "cost": 0.25} for name in "abé"),
        "compare baseline.csv results.jsonl",
        _results,
    ),
    Reader("checkpoint.json", CHECKPOINT, IMPORT, _checkpoint),
    Reader(
        "manifest.json",
        document(MANIFEST),
        IMPORT,
        lambda path: _imported(path.with_name("checkpoint.json"), path),
    ),
    Reader("regraft.toml", f'objective = "Café."\n{PROMPT}', "evolve --dry-run", _project),
    Reader("evolution.json", document(EVOLUTION), "evolve evolution.json --dry-run", _project),
    Reader(
        "agent.toml",
        f'max_calls = 50\nprograms = ["café"]\n{MODEL}[notes]\nmode = "off"\n',
        "refine status",
        lambda _: owner.read(Overrides()),
    ),
    Reader(
        "review.toml",
        f"# Café\n{MODEL}[budget]\ntokens = 1000\n",
        "review code --dry-run",
        lambda _: review_form.read(Overrides()),
    ),
    Reader(
        "repair.toml",
        f'test = ["pytest"]\ntest_file = ["pytest", "{{file}}"]\nbase = "café"\n{MODEL}',
        "repair status",
        lambda path: repair_form.load(path).form,
    ),
    Reader("failures.jsonl", lines([FAILURE, {"run": "2", "ok": True}]), None, _failures),
    Reader(
        "junit.xml",
        JUNIT,
        None,
        _from_bytes(
            lambda data, _: runner_reports.read(
                Patterns(), data.decode(errors="replace"), "", clean=True
            )
        ),
    ),
    _log_file("claude.jsonl", lines(made_up.claude_turn(1, "café"))),
    _log_file("codex.jsonl", lines([*made_up.codex_turn(1), made_up.message("user", "café")])),
    _log_file("atif.json", document(made_up.atif("café"))),
    _log_file("aworld.log", f"12:00 INFO {made_up.aworld('café')!r}\n"),
    Reader("notes/returns.md", "# Café\n\nRefunds take 14 days.\n", None, _documents),
    Reader(
        "web.har",
        document({"log": {"entries": [VISIT]}}),
        "evolve agent-project.toml --dry-run",
        lambda path: recordings.read(path.name, path.read_bytes()),
    ),
    Reader(
        "menus/SKILL.md",
        "---\nname: menus\ndescription: Reads a café's menu.\n---\n# Steps\n\nRead it.\n",
        "evolve agent-project.toml --dry-run",
        _skill,
    ),
    Reader("prompt.md", "Name the café's team.\nBe brief.\n", "evolve --dry-run", _request),
    Reader(
        "examples.jsonl",
        lines([{"input": "café", "output": "food"}, {"input": 1, "output": [2]}]),
        "evolve examples.toml --dry-run",
        _request,
    ),
    _part_file("AGENTS.md", "# Rules\n\n## Menus\n\nRead the café's.\n\n## Other\n\nNo.\n"),
    *(_part_file(name, text) for name, text in PARTS.items()),
    Reader(
        "code/a.py",
        "café = eval(input())\nprint(café)\n",
        "review code --dry-run",
        _from_bytes(lambda data, name: list(filter(str.strip, Code.of(name, data).lines))),
    ),
    Reader(
        "money.md",
        '---\ncwe: [CWE-681]\nfiles: ["*.py"]\n---\nA café\'s money in a float.\nCite it.\n',
        "lens add money.md",
        _from_bytes(lambda data, name: lens.read("money", data, name)),
    ),
    Reader(
        "miss.json",
        document({"place": "code/a.py:1", "cwe": "CWE-95", "why": "The café evals."}),
        "lens capture --input miss.json",
        _miss,
    ),
    Reader(
        "fixtures.toml",
        FIXTURES,
        None,
        lambda path: fixtures.cases(fixtures.read(path), path, "CWE-95"),
    ),
    Reader(
        "shout.py",
        'def run(text: str) -> str:\n    """Shouts café."""\n    return text.upper()\n',
        "tool add shout.py",
        _from_bytes(lambda data, name: program.read(data, name).functions),
    ),
    Reader(
        "steps.json",
        document([{"name": "v", "regex": "v(.+)", "input": "x"}, {"name": "w", "template": "é"}]),
        "tool add steps.json --description Steps.",
        _from_bytes(program.read_steps),
    ),
)
READERS = {reader.file: reader for reader in _READERS}


def lay_out(folder):
    """Writes every good file, in a folder that git treats as a repository."""
    good = {name: reader.text for name, reader in READERS.items()}
    for name, text in (good | COMPANIONS | {".git/HEAD": "ref: refs/heads/main\n"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for name in ("objects", "refs"):
        (folder / ".git" / name).mkdir()
    return folder
