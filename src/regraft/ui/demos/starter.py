"""Writes a starting regraft.toml for the prompt or program, and the cases, that a folder has."""

import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from regraft.cases.reader import CaseFile, CaseFormat, is_blank, read_cases, table_of
from regraft.engine.edits import parts
from regraft.errors import InputError
from regraft.home import expanded
from regraft.models.vendors import VENDORS
from regraft.paths import route
from regraft.targets.config import setup
from regraft.targets.config.grader_choice import choose_grader
from regraft.targets.config.overrides import Overrides, model_settings
from regraft.targets.config.toml_form import bind_prompt
from regraft.targets.mining import tables
from regraft.targets.prompt import documents
from regraft.targets.prompt.target import PromptTarget
from regraft.ui.cli import output
from regraft.ui.cli.options import ProjectFlags
from regraft.ui.demos import agent_starter
from regraft.ui.demos.toml_text import model_lines, table_lines, toml

SAMPLES = Path(__file__).parent / "starter_files"
PROMPT_NAMES = ("prompt.md", "prompt.txt", "system.md", "system_prompt.md", "system_prompt.txt")
CASE_SUFFIXES = (".csv", ".tsv", ".jsonl")
WORKBOOK = re.compile(r"\w.*\.(xlsx|xls|ods|numbers)", re.IGNORECASE)  # not Excel's ~$ lock file
EMBEDDED = "embedded:1.7b"
OBJECTIVE = "Give the expected answer for every input."
PROMPT_FILES = ("prompt", "system", "tools", "response_schema")
TARGET_MODEL = ("target_model", "target_base_url", "target_api_key_env")
PROBLEM_FILES = ("program", "evaluator", "evaluator_config")
EXAMPLES_HINT = (
    '# examples = "examples.jsonl"  # an empty file at first; small models learn best from it'
)
TEMPLATE = """\
# Every setting is listed in docs/configuration.md.

# What a good version does. The model that proposes changes reads this.
objective = {objective}

[target]
{target}

[cases]
{cases}

[grader]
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


@dataclass(frozen=True)
class Starter:
    """A config's text, with what the user should know about it."""

    text: str
    grading: str = ""  # why its grader was chosen
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # that each run repeats


def write(
    folder: Path, flags: ProjectFlags, model: Mapping[str, Any]
) -> tuple[Starter, list[Path]]:
    """Writes the config and any sample files, replacing none. Returns them, the config first."""
    config, flags = new_config(folder), with_files_found(folder, flags)
    (flags, copied), samples = with_recorded_prompt(folder, flags), []
    # The sample cases fit only a prompt that has no variables.
    needs_cases = not (flags.cases or flags.has_own_checks)
    if needs_cases and not (flags.prompt and _is_template(config, flags, model)):
        flags, samples = replace(flags, cases="cases.csv"), [folder / "cases.csv"]
    if not flags.names_target:
        flags, samples = replace(flags, prompt="prompt.md"), [*samples, folder / "prompt.md"]
    folder.mkdir(parents=True, exist_ok=True)
    for sample in samples:
        shutil.copyfile(SAMPLES / sample.name, sample)
    try:
        starter = compose(config, flags, model)
    except InputError:
        for sample in samples:
            sample.unlink()
        raise
    config.write_text(starter.text, encoding="utf-8", newline="\n")
    return replace(starter, warnings=[*copied, *starter.warnings]), [config, *samples]


def with_files_found(folder: Path, flags: ProjectFlags) -> ProjectFlags:
    """Checks the files that the flags name, and adds the folder's only prompt and case file."""
    if flags.command and any(getattr(flags, key) for key in (*PROMPT_FILES, *TARGET_MODEL)):
        raise InputError("give --prompt or --command, not both")
    _check_own_checks(flags)
    keys = (*PROMPT_FILES, *PROBLEM_FILES, "cases")
    for named in filter(None, (getattr(flags, key) for key in keys)):
        if not (folder / expanded(parts.path_of(named))).is_file():
            raise InputError(f"there is no file {named} in {folder}; name one that is there")
    present = sorted(path.name for path in folder.glob("*") if path.is_file())
    if flags.tests and not _improved(flags):
        if not (prompt := only_prompt(folder)):
            raise InputError("say what the tests should improve, with --prompt FILE or --path PATH")
        return replace(flags, prompt=prompt)
    if flags.has_own_checks:
        return flags
    found = [n for n in present if n.lower().endswith(CASE_SUFFIXES) and ".mined." not in n]
    cases = flags.cases or _only(found, "--cases")
    flags = replace(
        flags, cases=cases or _only(list(filter(WORKBOOK.fullmatch, present)), "--cases")
    )
    if flags.system and not flags.prompt:
        return replace(flags, prompt=flags.system, system=None)
    if flags.names_target:
        return flags
    return replace(flags, prompt=only_prompt(folder))


def only_prompt(folder: Path) -> str | None:
    present = sorted(path.name for path in folder.glob("*") if path.is_file())
    return _only([name for name in present if name.lower() in PROMPT_NAMES], "--prompt")


def _check_own_checks(flags: ProjectFlags) -> None:
    """Raises InputError for a flag that is missing or idle beside --tests or --evaluator."""
    given = {key for key, value in asdict(flags).items() if value and key != "objective"}
    if given & (own := {*PROBLEM_FILES, "metric", "lower_is_better"}):
        needed = {"evaluator", "program"}
    elif given & {"tests", "path"}:
        own, needed = {"tests", "path", *PROMPT_FILES, *TARGET_MODEL}, {"tests"}
    else:
        return
    if missing := needed - given:
        raise InputError(f"{_flag(min(given & own))} needs {_flag(min(missing))}; add it")
    if idle := given - own:
        raise InputError(f"{_flag(min(idle))} cannot go with {_flag(min(needed))}; leave it out")


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _improved(flags: ProjectFlags) -> list[str]:
    """Returns the paths that a suite is to improve."""
    return [*filter(None, (getattr(flags, key) for key in PROMPT_FILES)), *flags.path]


def with_recorded_prompt(folder: Path, flags: ProjectFlags) -> tuple[ProjectFlags, list[str]]:
    """If no target is named, copies the case file's system message to prompt.md, and says so."""
    if flags.names_target or not flags.cases:
        return flags, []
    if not (text := table_of(folder / expanded(flags.cases), CaseFormat()).system_prompt):
        return flags, []
    (folder / "prompt.md").write_text(f"{text}\n", encoding="utf-8", newline="\n")
    return replace(flags, prompt="prompt.md"), [f"Copied the prompt of {flags.cases} to prompt.md."]


def compose(
    config: Path,
    flags: ProjectFlags,
    model: Mapping[str, Any],
    kept: dict[str, Any] | None = None,
) -> Starter:
    """Returns the config for these flags, with the `kept` grader or one that suits the cases."""
    small, warnings = (
        (flags.target_model or model.get("name") or default_model()).startswith("embedded:"),
        [],
    )
    project = _setup(config, text := _text(config.parent, flags, model))
    if flags.has_own_checks:
        return Starter(text)
    form = CaseFormat(input_column=flags.input_column, expected_column=flags.expected_column)
    prompt, is_template, keys = "", False, list[str]()
    if isinstance(project.target, PromptTarget):
        tree = project.source.read(project.private)
        bound = bind_prompt(project, tree, form)
        form, is_template = bound.case_format, bool(bound.target.template)
        prompt = bound.target.prose(tree)
        options = documents.read(tree, bound.target.prompt).options
        options = options | documents.options(tree, None, bound.target.response_schema)
        schema = options.get("response_format", {}).get("json_schema", {}).get("schema", {})
        keys = list(schema.get("properties", ()))
    else:
        form = form.model_copy(update={"cells": "json"})
    read, table, rated = CaseFile([], []), None, list[str]()
    if flags.cases or not is_blank(project.mined):
        path = config.parent / (project.form.cases.file or project.mined)
        table = table_of(path, form) if flags.cases else None
        if table and not flags.expected_column and tables.rates_its_answers(table):
            ingest = output.command("ingest", str(flags.cases))
            rated.append(
                f"{flags.cases} seems to rate answers. A case file's ratings are not read, so a bad"
                f" answer may be taken as right. To use them, run `{ingest}` in a folder with no"
                " config, or one that does not name it under [cases]."
            )
        try:
            read = read_cases(path, form, need_expected=False, want_expected=True)
        except InputError as error:
            if not rated:
                raise
            raise InputError(f"{rated[0]} Otherwise: {error}") from None
    grader, why = (kept, "") if kept else _grader(flags, read, prompt, keys, config.parent)
    if small and not flags.command:
        warnings.append(
            "A small model copies the labels of examples that stand in a prompt's text. If your"
            f" program can send examples as earlier turns, set `examples` in {config.name}."
        )
    warnings += rated
    is_log = table and table.answers == "none"
    if flags.cases and not is_log and all(case.expected is None for case in read.cases):
        warnings.append(
            f"No column of {flags.cases} was taken for the answers. If one has them, give"
            ' --expected-column NAME (expected_column = "NAME" under [cases]).'
        )
    # Worked examples are written as plain text, into a file of its own.
    is_whole_text = flags.prompt and not (is_template or parts.parse(flags.prompt))
    proposers = ("examples", "reflect") if is_whole_text else ("reflect",)
    text = _text(config.parent, flags, model, grader, proposers)
    return Starter(text, why, warnings, read.notices)


def _grader(
    flags: ProjectFlags, read: CaseFile, prompt: str, keys: list[str], folder: Path
) -> tuple[dict[str, Any], str]:
    """Returns [grader] and why it was chosen. A program keeps its default, which is strict."""
    if flags.command or not read.cases:
        return {"kind": flags.grader} if flags.grader else {}, ""
    schema = flags.response_schema and route(folder / flags.response_schema, folder)
    return choose_grader(
        read.cases,
        prompt,
        has_tools=bool(flags.tools or read.tools),
        schema=None if not schema or schema.startswith("..") else schema,
        kind=flags.grader,
        objective=flags.objective,
        keys=keys,
    )


def _text(
    folder: Path,
    flags: ProjectFlags,
    model: Mapping[str, Any],
    grader: dict[str, Any] | None = None,
    proposers: tuple[str, ...] = ("reflect",),
) -> str:
    if flags.command:
        target = _command_target(folder, flags.command)
    elif flags.has_own_checks:
        target = table_lines(own_checks_table(folder, flags))
    else:
        target = f"{table_lines(prompt_table(folder, flags))}\n{EXAMPLES_HINT}"
    text = TEMPLATE.format(
        objective=toml(flags.objective or ("" if flags.has_own_checks else OBJECTIVE)),
        target=target,
        cases=table_lines(cases_settings(flags)) or '# file = "cases.csv"',
        grader=table_lines(grader) if grader else '# kind = "exact"  # docs/graders.md has more',
        model=_model(model),
        brief="" if (model.get("name") or default_model()).startswith("embedded:") else "# ",
        proposers=toml(list(proposers)),
    )
    if flags.has_own_checks:
        return re.sub(r"\n\[(cases|grader)]\n#.*\n", "", text)
    return text if grader else text.replace("\n[grader]\n", "\n# [grader]\n")


def _setup(config: Path, text: str) -> setup.Setup:
    return setup.read(config.absolute(), tomllib.loads(text), Overrides())


def _is_template(config: Path, flags: ProjectFlags, model: Mapping[str, Any]) -> bool:
    project = _setup(config, _text(config.parent, flags, model))
    bound = bind_prompt(project, project.source.read(project.private), CaseFormat())
    return bool(bound.target.variables)


def prompt_table(folder: Path, flags: ProjectFlags) -> dict[str, Any]:
    """Returns [target] for a prompt. Files outside the folder get a root of their own."""
    named = {key: name for key in PROMPT_FILES if (name := getattr(flags, key))}
    table, inside = _rooted(folder, named.values())
    table |= {key: inside[name] for key, name in named.items()}
    if wrong := [one for one in flags.constant if "=" not in one]:
        raise InputError(f"--constant {wrong[0]} has no value; write it as NAME=VALUE")
    if flags.constant:
        table["constants"] = dict(one.split("=", 1) for one in flags.constant)
    return table | ({"template": flags.template} if flags.template else {}) | _target_model(flags)


def _target_model(flags: ProjectFlags) -> dict[str, Any]:
    if not flags.target_model:
        if flags.target_base_url or flags.target_api_key_env:
            flag = "--target-base-url" if flags.target_base_url else "--target-api-key-env"
            raise InputError(f"{flag} needs --target-model; add it")
        return {}
    settings = model_settings(api_key_env=flags.target_api_key_env)
    named = Overrides(flags.target_model, flags.target_base_url, model_settings=settings)
    return {"model": tomllib.loads(_model(named.model_table))}


def own_checks_table(folder: Path, flags: ProjectFlags) -> dict[str, Any]:
    """Returns [target] for a pytest suite or for one problem."""
    named = {key: name for key in PROBLEM_FILES if (name := getattr(flags, key))}
    improved = _improved(flags)
    table, inside = _rooted(folder, [*named.values(), *flags.tests, *improved])
    editable = [inside[name] for name in improved]
    paths = list(dict.fromkeys(map(parts.path_of, editable)))
    table |= {key: inside[name] for key, name in named.items()}
    table |= {"paths": paths, "editable": editable if editable != paths else None}
    table |= {"tests": [inside[name] for name in flags.tests]}
    table |= {"metric": flags.metric, "lower_is_better": flags.lower_is_better}
    return {key: v for key, v in table.items() if v or v is False} | _target_model(flags)


def _rooted(folder: Path, names: Iterable[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns a table with the root that the names need, if any, and each name from that root."""
    here = os.path.abspath(folder)  # noqa: PTH100, since links must not be followed
    paths = {name: parts.path_of(name).partition("::")[0] for name in names}
    places = {name: Path(os.path.normpath(Path(here, expanded(p)))) for name, p in paths.items()}
    root = here
    if not all(place.is_relative_to(here) for place in places.values()):
        if len({place.anchor.lower() for place in places.values()}) > 1:
            raise InputError("the target's files are on several drives; keep them on one")
        root = os.path.commonpath([place.parent for place in places.values()])
    inside = {
        name: place.relative_to(root).as_posix() + name.removeprefix(paths[name])
        for name, place in places.items()
    }
    return {} if root == here else {"root": route(root, here)}, inside


def cases_settings(flags: ProjectFlags) -> dict[str, str]:
    given = {"file": flags.cases and str(expanded(flags.cases))}
    given |= {"input_column": flags.input_column, "expected_column": flags.expected_column}
    return {key: value for key, value in given.items() if value}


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


def words_of(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--command: {error}; close its quotes") from None
    if not words:
        raise InputError("--command is empty; write it like 'python3 main.py'")
    return words


def _command_target(folder: Path, command: str) -> str:
    words = words_of(command)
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
    keyed = (f"{k}:{v.cheap_model}" for k, v in VENDORS.items() if v.cheap_model and v.key_variable)
    return os.environ.get("REGRAFT_MODEL") or next(keyed, EMBEDDED)


def _model(table: Mapping[str, Any]) -> str:
    lines = model_lines(table, default := default_model())
    if table.get("name", default).startswith("embedded:") and "max_output_tokens" not in table:
        lines += "\nmax_output_tokens = 300  # a small model is slow to write more"
    return lines
