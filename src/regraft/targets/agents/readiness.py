"""Tries tasks' checks and programs in the sandbox, for free, before an agent is paid to work there.

Only what is missing is ever told of a sealed case: never its id, its command or its output.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from regraft import canonical
from regraft.cases.case import DEVELOPMENT, NEGATIVE_CONTROL, Bundle, Case, Task, overlay
from regraft.cases.checkpoints import Checkpoint
from regraft.engine.trials.threads import ThreadPool
from regraft.errors import InputError
from regraft.files import Tree
from regraft.logs.exchanges import Served
from regraft.logs.tools import commands_in, simple_commands
from regraft.progress import Progress
from regraft.sandbox import programs
from regraft.sandbox.job import Exit, Isolation, Job, explain
from regraft.targets.agents import images, matchers, presets
from regraft.targets.agents.check_output import Missing, is_installed, missing_in, unbuilt_in
from regraft.targets.agents.replay import AgentSetup, check_job
from regraft.targets.agents.workspaces import Sandboxed, TaskSandbox
from regraft.wording import counted, gist, safe, some_of

STOP_SECONDS = 5
LAST_COMMANDS = 20
_LIST_MISSING = 'for name; do command -v -- "$name" >/dev/null || printf "%s\\n" "$name"; done'
# Words that come before a command's program, and those of bash that no machine lacks.
_PREFIXES = frozenset({"if", "then", "else", "elif", "do", "while", "until", "!", "{", "time"})
_PREFIXES |= {"env", "exec", "nohup", "timeout", "sudo"}
_OF_BASH = frozenset({"source", "pushd", "popd", "declare", "shopt", "function", "let", "disown"})


def check_tasks(
    setup: AgentSetup,
    cases: Sequence[Case],
    baseline: Tree,
    sandboxed: Sandboxed,
    secret: tuple[Path, ...],
    progress: Progress,
    at_once: int,
) -> None:
    """Runs each distinct check on its untouched workspace, with the `baseline` in its place.

    Raises InputError for a broken environment, and warns of checks that pass already.
    """
    alike: dict[object, list[Case]] = {}
    for case in sorted(cases, key=lambda case: case.lane != DEVELOPMENT):
        if (task := case.task) and (task.verify or task.folder):
            # Without a check, only the folder's packages could be at fault.
            key = (task.origin, task.installed, task.verify and task.digest)
            alike.setdefault(key, []).append(case)
    in_images = {c.task.image.name: c.task for c in cases if c.task and c.task.image}
    if in_images and setup.agent.services:
        raise InputError("services cannot run in a task's image; remove one or the other")
    for in_image in in_images.values():
        _check_agent_starts(setup, in_image, sandboxed)
    _check_logged_programs(setup, cases, sandboxed, secret, progress)
    _check_matchers(setup, cases)
    if not alike:
        return

    def run(task: Task | None, *, undone: bool = False) -> Exit:
        assert task
        task = replace(task, workspace=Bundle(overlay(task.workspace.files, baseline)))
        left = overlay(task.for_agent(), task.committed_for_agent() if undone else {})
        job = check_job(setup, replace(task, verify=task.verify or ":"), left, secret)
        return TaskSandbox(task, sandboxed)(Isolation(setup.sandbox), job)

    progress.stage("Trying the checks", len(alike))
    pool = ThreadPool[Exit](min(at_once, len(alike)))
    passing: list[Case] = []
    doubts: list[str] = []
    try:
        tried = [(same, pool.give(partial(run, same[0].task))) for same in alike.values()]
        retried = []
        for same, future in tried:
            if (ended := future.result()).failure:
                doubts += _examine(same, ended)
                if _has_own_edits(same[0].task):
                    retried.append((same, pool.give(partial(run, same[0].task, undone=True))))
            else:
                passing += [case for case in same if case.verify]
            progress.advance()
        in_git = [case for same, future in retried if not future.result().failure for case in same]
    finally:
        pool.dismiss(STOP_SECONDS)
    for doubt in list(dict.fromkeys(doubts))[:3]:
        progress.warn(doubt)
    _warn_of_easy_checks(passing, in_git, progress)


def _warn_of_easy_checks(passing: list[Case], in_git: list[Case], progress: Progress) -> None:
    """Warns of the checks that an agent can pass without doing the task."""
    if in_git:
        progress.warn(
            f"The check of {_named(in_git)} passes once your uncommitted edits are undone, which"
            " the agent can see and do with git. If those edits take the answer out, commit them."
        )
    if passing := [c for c in passing if not c.guard and c.lane != NEGATIVE_CONTROL]:
        progress.warn(
            f"The check of {_named(passing)} passes before the agent has done anything, so it can"
            " show only that nothing was broken."
        )


def _has_own_edits(task: Task | None) -> bool:
    """Returns whether the agent finds uncommitted edits that are no checkpoint's."""
    return bool(task and task.verify and not task.conversation and task.committed_for_agent())


def _check_matchers(setup: AgentSetup, cases: Sequence[Case]) -> None:
    """Raises InputError if a case's matcher, which a person may have edited, fails its probes."""
    for case in cases:
        served = Served.among(case.task.recordings.files if case.task else {})
        if served.matcher and (problems := matchers.problems(served, setup.sandbox)):
            which, why = f"case {safe(case.id)}", f" {safe(problems[0])}."
            if case.lane != DEVELOPMENT:
                which, why = "a sealed case", ""
            raise InputError(
                f"the matcher of {which} fails its probes.{why} Correct it, or remove the case's"
                " column `matcher`"
            )


def _check_logged_programs(
    setup: AgentSetup,
    cases: Sequence[Case],
    sandboxed: Sandboxed,
    secret: tuple[Path, ...],
    progress: Progress,
) -> None:
    """Warns of programs that worked before a task's checkpoint, and that its sandbox lacks."""
    for task in (case.task for case in cases if case.task and case.lane == DEVELOPMENT):
        steps = Checkpoint.loads(task.conversation).steps if task.conversation else ()
        calls = (call for step in steps for call in step.calls if not call.failed)
        lines = [line for call in calls for line in commands_in(call)][-LAST_COMMANDS:]
        served = Served.among(task.recordings.files).names("program")
        missing = missing_programs(setup, task, lines, sandboxed, secret)
        if missing := [name for name in missing if name not in served]:
            progress.warn(
                f"The environment may be broken: the logged session ran {safe(some_of(missing))},"
                " which a replay lacks. If it matters, add that to `programs` under [agent]."
            )


def _check_agent_starts(setup: AgentSetup, task: Task, sandboxed: Sandboxed) -> None:
    """Raises InputError if the task's image is missing, or a preset's program fails in it."""
    isolation = images.isolation_of(task)
    program = presets.locate(presets.command_of(setup.agent)[0])
    if setup.agent.preset == "command" or not program:
        return
    job = Job({}, (str(program), "--help"), b"", setup.limits, tools=(str(program),))
    if (ended := sandboxed(isolation, job)).failure:
        raise InputError(
            f"the environment is broken: {setup.agent.preset} does not start in a task's image"
            f" ({safe(gist(explain(ended)))}). No model was called. Use an image with the same C"
            " library as this machine, such as Debian's or Ubuntu's for glibc"
        )


def _examine(cases: Sequence[Case], ended: Exit) -> Iterator[str]:
    """Raises InputError if the failure is the environment's. Yields a warning if it may be."""
    task, failure = cases[0].task, str(ended.failure)
    assert task
    is_open = cases[0].lane == DEVELOPMENT
    whose = f"the check of {_named(cases)}"
    if not failure.startswith("exited"):
        yield f"On the untouched workspace, {whose} {failure}. If it must, raise [limits]."
        return
    output = (ended.stdout + b"\n" + ended.stderr).decode(errors="replace")
    if task.folder and (unbuilt := unbuilt_in(output, task.folder)):
        yield (
            f"The environment may be broken: {whose} needs {safe(unbuilt)}, which git ignores, so"
            " no workspace has it. Unless the agent is to build it, do so in `verify`."
        )
    may_install = bool(task.image and task.image.is_workspace)
    requests = "\n".join(canonical.as_text(case.input) for case in cases)
    if not (missing := missing_in(output, requests, task.for_agent(), may_install)):
        return
    lacks = f"the {missing.kind} {safe(missing.name)}"
    if missing.certain:
        raise InputError(
            f"the environment is broken: {whose} needs {lacks}, which its sandbox lacks, so no"
            f" agent could pass. No model was called. {_remedy(missing, task)}. If it is the"
            " agent's job to mend this, put the check in parentheses, followed by >/dev/null 2>&1"
        )
    if is_open:
        yield (
            f"On the untouched workspace, {whose} lacks {lacks}. Unless the agent is to write it:"
            f" {_remedy(missing, task)}."
        )


def _named(cases: Sequence[Case]) -> str:
    """Names the development cases, and only counts the others."""
    ids = [safe(case.id) for case in cases if case.lane == DEVELOPMENT]
    named = [f"{'case' if len(ids) == 1 else 'cases'} {some_of(ids)}"] if ids else []
    sealed = [counted(len(cases) - len(ids), "sealed case")] if len(cases) > len(ids) else []
    return " and ".join([*named, *sealed])


def _remedy(missing: Missing, task: Task) -> str:
    name, folder = missing.name, task.folder
    if task.image:
        return "Install it when the image is built, since a trial has no network"
    if missing.kind == "program" and "/" not in name and (found := programs.on_host(name)):
        return f"Add {safe(canonical.dumps(str(found)))} to `programs` under [agent]"
    if not folder:
        return "Install it, and add its program to `programs` under [agent]"
    node = "`npm install` or your package manager's like"
    python = "`uv sync`, or `python3 -m venv .venv` and `.venv/bin/pip install`"
    if missing.kind == "Node package" or "node_modules" in name:
        return f"Install it in {folder}, with {node}"
    if missing.kind != "program" or "/" in name:
        return f"Install it in a .venv in {folder}, with {python} (`-e .` for the project itself)"
    return (
        f"Install it in the .venv or node_modules of {folder}; or elsewhere, and add it to"
        " `programs` under [agent]"
    )


def missing_programs(
    setup: AgentSetup,
    task: Task,
    lines: Iterable[str],
    sandboxed: Sandboxed,
    secret: tuple[Path, ...] = (),
) -> list[str]:
    """Returns the programs of these shell lines that the task's sandbox lacks. No line is run.

    A script in the workspace does not count, since the agent may have written it.
    """
    names = [name for line in lines for name in _programs_of(line, task)]
    if not (names := list(dict.fromkeys(names))):
        return []
    job = check_job(setup, replace(task, verify=":"), task.for_agent(), secret)
    job = replace(job, command=("/bin/sh", "-c", _LIST_MISSING, "sh", *names))
    ended = TaskSandbox(task, sandboxed)(Isolation(setup.sandbox), job)
    if ended.failure:
        raise InputError(f"the environment of {task.origin} is broken: {safe(explain(ended))}")
    return ended.stdout.decode(errors="replace").splitlines()


def _programs_of(line: str, task: Task) -> Iterator[str]:
    """Yields the installed programs that a shell line starts, as the sandbox would name them."""
    if task.folder:
        line = line.replace(f"{task.folder}/", "./")
    has_moved = False
    for words in simple_commands(line):
        while words and (words[0] in _PREFIXES or re.match(r"\w+=|[\d.]+[smh]?$|-", words[0])):
            del words[0]
        if not words or words[0] in _OF_BASH or not re.fullmatch(r"[\w./+@-]+", words[0]):
            continue
        has_moved |= words[0] in ("cd", "pushd") and words[1:] not in ([task.origin], ["."])
        is_relative = "/" in words[0] and not words[0].startswith("/")
        if not is_relative or (is_installed(words[0]) and not has_moved):
            yield words[0]
        if words[:2] == ["uv", "run"] and words[2:] and re.fullmatch(r"\w[\w-]*", words[2]):
            yield from words[2:3] if not has_moved else ()
