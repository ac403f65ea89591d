"""Writes a starting regraft.toml for the prompt or program, and the cases, that a folder has."""

import os
import re
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from regraft.cases.reader import CaseFile, CaseFormat, read_cases
from regraft.errors import InputError
from regraft.ui.demos import agent_starter
from regraft.ui.demos.toml_text import cases_table, model_lines, toml

SAMPLES = Path(__file__).parent / "starter_files"
PROMPT_NAMES = ("prompt.md", "prompt.txt", "system.md", "system_prompt.md", "system_prompt.txt")
CASE_SUFFIXES = (".csv", ".tsv", ".jsonl")
WORKBOOK = re.compile(r"\w.*\.(xlsx|xls|ods|numbers)", re.IGNORECASE)  # not Excel's ~$ lock file
MODELS_BY_KEY = {
    "ANTHROPIC_API_KEY": "anthropic:claude-haiku-4-5",
    "OPENAI_API_KEY": "openai:gpt-5-mini",
}
EMBEDDED = "embedded:1.7b"
EXAMPLES_HINT = (
    '# examples = "examples.jsonl"  # an empty file at first; small models learn best from it'
)
GRADER = (
    "[grader]",
    'kind = "exact"  # needed; or json, regex, number, command',
    "ignore_case = true",
)

TEMPLATE = """\
# Every setting is listed in docs/configuration.md.

# What a good version does. The model that proposes changes reads this.
objective = "Give the expected answer for every input."

[target]
{target}

{cases}

{grader}

[model]
{model}

[search]
proposers = {proposers}
{brief}max_candidates = 8  # else the budget decides
{brief}brief = true  # for a small model

# [budget]
# model_usd = 5
# trials = 500
"""


def write(
    folder: Path,
    *,
    prompt: str | None,
    command: str | None,
    cases: str | None,
    columns: CaseFormat,
    model: str | None,
    base_url: str | None,
    warn: Callable[[str], None],
) -> list[Path]:
    """Writes the config and any sample files, replacing none. Returns them, the config first."""
    config = new_config(folder)
    if prompt and command:
        raise InputError("give --prompt or --command, not both")
    for named in filter(None, (prompt, cases)):
        if not (folder / named).is_file():
            raise InputError(f"there is no file {named} in {folder}; name one that is there")
    present = sorted(path.name for path in folder.glob("*") if path.is_file())
    cases = cases or _only([n for n in present if n.lower().endswith(CASE_SUFFIXES)], "--cases")
    cases = cases or _only(list(filter(WORKBOOK.fullmatch, present)), "--cases")
    case_format = columns.model_copy(update={"cells": "json"}) if command else columns
    read = (
        read_cases(folder / cases, case_format, need_expected=False) if cases else CaseFile([], [])
    )
    found = read.cases
    answers = {case.expected for case in found if isinstance(case.expected, str)}
    mixed_case = not command and len({answer.casefold() for answer in answers}) < len(answers)
    if command:
        target = _command_target(folder, command)
    else:
        prompt = prompt or _only([n for n in present if n.lower() in PROMPT_NAMES], "--prompt")
        target = f"prompt = {toml(prompt or 'prompt.md')}\n{EXAMPLES_HINT}"
    small = (model or default_model()).startswith("embedded:")
    samples = [] if cases else ["cases.csv"]
    if not prompt and not command:
        samples.append("prompt.md")
    text = TEMPLATE.format(
        target=target,
        cases=cases_table(cases or "cases.csv", columns),
        grader="\n".join(line if mixed_case else f"# {line}" for line in GRADER),
        model=_model(model, base_url),
        brief="" if small else "# ",
        proposers=toml(["reflect"] if command else ["examples", "reflect"]),
    )
    folder.mkdir(parents=True, exist_ok=True)
    config.write_text(text, encoding="utf-8")
    for notice in read.notices:
        warn(notice)
    if mixed_case:
        warn("Some answers differ only in letter case, so the grader is set to ignore that.")
    if small and not command:
        warn(
            "A small model copies the labels of examples that stand in a prompt's text. If your"
            f" program can send examples as earlier turns, set `examples` in {config.name}."
        )
    if found and all(case.expected is None for case in found):
        warn(
            f"No column of {cases} was taken for the answers. In {config.name}, name one with"
            ' expected_column = "NAME" under [cases], or give a [grader] that needs none.'
        )
    return [config, *(shutil.copyfile(SAMPLES / name, folder / name) for name in samples)]


def new_config(folder: Path) -> Path:
    """Returns the path for a new config. Raises InputError if there is one already."""
    config = folder / "regraft.toml"
    if config.exists():
        raise InputError(f"{config} exists already; edit it, or move it away")
    return config


def is_for_an_agent(folder: Path) -> bool:
    """Returns whether the folder's target seems to be an agent's skill or instructions.

    A prompt file takes priority, since many projects with one are merely written with an agent.
    """
    has_prompt = any(path.name.lower() in PROMPT_NAMES for path in folder.glob("*"))
    return not has_prompt and bool(agent_starter.detect_presets(folder))


def task_file(folder: Path, named: str | None, columns: CaseFormat) -> str | None:
    """Returns an agent's case file, after checking that it can be read, or None.

    An agent's project has other tables too, so only a file called cases is taken by default.
    """
    present = [
        f"cases{suffix}" for suffix in CASE_SUFFIXES if (folder / f"cases{suffix}").is_file()
    ]
    if named := named or _only(present, "--cases"):
        read_cases(folder / named, columns, need_expected=False)
    return named


def _only(names: list[str], flag: str) -> str | None:
    """Returns the only name, or None. With several, it asks the user to choose with `flag`."""
    if len(names) > 1:
        raise InputError(f"it could be any of {', '.join(names[:10])}; choose one with {flag}")
    return names[0] if names else None


def _command_target(folder: Path, command: str) -> str:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--command: {error}; close its quotes") from None
    own = [word for word in words if not Path(word).is_absolute() and (folder / word).is_file()]
    if not own:
        raise InputError(f"--command names no file in {folder}; write it like 'python3 main.py'")
    paths = sorted({Path(word).parts[0] for word in own})
    return (
        f"command = {toml(words)}\n"
        'io = "json"  # one JSON value in and one out; or "text"\n'
        f"paths = {toml(paths)}  # add all else that it needs, but never the cases"
    )


def default_model() -> str:
    """Returns REGRAFT_MODEL, or a model whose API key is set, or else the embedded model."""
    keyed = (model for key, model in MODELS_BY_KEY.items() if os.environ.get(key))
    return os.environ.get("REGRAFT_MODEL") or next(keyed, EMBEDDED)


def _model(name: str | None, base_url: str | None) -> str:
    default = default_model()
    lines = model_lines(name, base_url, default)
    if (name or default).startswith("embedded:"):
        lines.append("max_output_tokens = 300  # a small model is slow to write more")
    return "\n".join(lines)
