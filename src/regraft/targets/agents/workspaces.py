"""Makes a task's workspace one in which its project runs: with git, its packages and their tools.

This only decides what a job may read. The scripts in `inside` do the rest within the sandbox, and
so are the same under every backend.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from regraft import files
from regraft.cases.case import Task
from regraft.cases.dependencies import Dependencies
from regraft.errors import Fault
from regraft.files import File, Tree
from regraft.sandbox import programs
from regraft.sandbox.job import Exit, Isolation, Job
from regraft.sandbox.plan import ITS_WORK
from regraft.targets.agents import images, stand_ins
from regraft.targets.agents.settings import HOME, OWN_FOLDER, script_source
from regraft.wording import safe

Sandboxed = Callable[[Isolation, Job], Exit]

GIVEN, SHIMS = f"{OWN_FOLDER}/workspace", f"{OWN_FOLDER}/bin"
# Every job has these if the user's PATH has them, as it has `programs.INTERPRETERS`.
TOOLS = ("git", "uv", "uvx", "npm", "npx", "pnpm", "yarn", "bun")
# The other hidden folders of node_modules are caches, which hold copies of the project's source.
PACKAGE_STORES = (".bin", ".pnpm", ".store", ".bun", ".deno", ".prisma")
UNPREPARED = ("its git repository", "the installed packages")  # as `prepare.sh` says it
# Landlock gives a job no /proc/self. Vitest's workers ask for their memory, and then never end.
NODE_SHIM = """\
try { process.memoryUsage() } catch {
  const unknown = { rss: 0, heapTotal: 0, heapUsed: 0, external: 0, arrayBuffers: 0 }
  process.memoryUsage = Object.assign(() => ({ ...unknown }), { rss: () => 0 })
}
"""
GIT_CONFIG = """\
[user]
name = Developer
email = developer@example.com
[gc]
auto = 0
[maintenance]
auto = false
"""
# Not the config or the hooks, through which the agent could change what a check's git does.
HISTORY = tuple(f".git/{name}" for name in ("HEAD", "index", "objects", "refs", "packed-refs"))
# A request that a tool makes of its own accord would count as the task's outside dependency.
QUIET = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    "COREPACK_ENABLE_NETWORK": "0",
    "npm_config_update_notifier": "false",
    "pnpm_config_verify_deps_before_run": "false",
}
# Without these, a check's tools would keep trying a network that is not there.
OFFLINE = {"UV_OFFLINE": "1", "npm_config_offline": "true"}


class TaskSandbox:
    """Runs the jobs of one trial in its task's workspace: the agent's, and then the check's."""

    def __init__(self, task: Task, sandboxed: Sandboxed) -> None:
        self._task, self._sandboxed = task, sandboxed
        self._left: Tree | None = None  # by the agent, once it has run
        self._history: Tree = {}
        self._checked: Exit | None = None

    def __call__(self, isolation: Isolation, job: Job) -> Exit:
        task = self._task
        if task.image:
            isolation = images.isolation_of(task)
            if task.image.is_workspace:
                return self._on_image(isolation, job)
        job = replace(
            job, environment={**QUIET, **({} if job.gateway else OFFLINE), **job.environment}
        )
        job = job if task.image else _with_tools(job)
        if not task.folder:
            return self._sandboxed(isolation, job)
        installed = installed_for(task)
        job = _with_packages(self._with_git(job, installed), installed)
        ended = self._sandboxed(isolation, job)
        # After the agent, the cause may be what it left.
        if self._left is None and (ended.failure or "").startswith(UNPREPARED):
            raise Fault(
                f"the environment is broken: {safe(str(ended.failure))}. Make the project's"
                " packages readable by every user (chmod -R a+rX), or raise [limits]"
            )
        if ended.files is None:
            return ended
        self._history = {p: file for p, file in ended.files.items() if files.within(p, HISTORY)}
        self._left = {
            path: file
            for path, file in ended.files.items()
            if ".git" not in path.split("/") and not files.within(path, installed.folders)
        }
        return replace(ended, files=self._left)

    def _on_image(self, isolation: Isolation, job: Job) -> Exit:
        """Runs the agent's job and its check in one container, and keeps the check's result."""
        if job.gateway:
            ended = self._sandboxed(isolation, images.in_image(self._task, job))
            self._checked = ended.check
            return ended
        if not self._checked:  # no agent has run, so this is a try on the untouched image
            idle = replace(job, files={}, command=("/bin/sh", "-c", ":"))
            ended = self._sandboxed(isolation, images.in_image(self._task, idle))
            return images.rewarded(ended.check or ended)
        return images.rewarded(self._checked)

    def _with_git(self, job: Job, installed: Dependencies) -> Job:
        """Returns the job with a repository: a new one, or the one that the agent left."""
        given = {"config": File(GIT_CONFIG.encode())}
        unseen = list(installed.folders)
        if self._left is None:
            committed = self._task.committed_for_agent()
            unchanged = job.files.keys() - committed.keys() - set(self._task.uncommitted)
            given |= {"unchanged": _listed(unchanged), "changed": _listed(committed)}
            given |= {f"committed/{path}": file for path, file in committed.items()}
        else:
            # What regraft put back for the check must not look like the agent's uncommitted work.
            unseen += files.changed(self._left, job.files)
        patterns = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in unseen)
        given["exclude"] = File(os.fsencode("".join(f"/{pattern}\n" for pattern in patterns)))
        script = ("/bin/sh", "-c", script_source("prepare.sh"), "sh", f"{HOME}/{GIVEN}")
        return replace(
            job,
            files={**job.files, **self._history},
            home={**job.home, **{f"{GIVEN}/{name}": file for name, file in given.items()}},
            prepare=(*script, str(programs.PYTHON), *job.prepare),
            keep_history=True,
        )


def installed_for(task: Task) -> Dependencies:
    """Returns the packages that the task borrows. A commit may have its own copy of some."""
    assert task.folder
    if task.image:  # this machine's would not fit it
        return Dependencies(task.folder, (), ())
    paths = task.workspace.files
    found = Dependencies.of(task.folder, task.for_agent())
    own = tuple(f for f in found.node_modules if any(path.startswith(f"{f}/") for path in paths))
    return replace(found, node_modules=tuple(f for f in found.node_modules if f not in own))


def _listed(paths: Iterable[str]) -> File:
    return File(b"".join(os.fsencode(path) + b"\0" for path in sorted(paths)))


def _with_tools(job: Job) -> Job:
    """Returns the job with the user's package managers, each behind a script on its PATH.

    Their own folders stay off PATH, since a neighbour could be another Python.
    """
    named = {Path(program).name for program in job.programs}
    found = {
        name: path
        for name in TOOLS
        if name not in named
        and (path := programs.on_host(name))
        and str(path.parent) not in programs.SYSTEM_PATH
    }
    shims = {
        f"{SHIMS}/{name}": File(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(p))} "$@"\n'), True)
        for name, p in found.items()
    }
    return replace(
        job,
        home={**job.home, **shims},
        tools=(*job.tools, *map(str, found.values())),
        first_on_path=(*job.first_on_path, *([f"{HOME}/{SHIMS}"] if shims else [])),
    )


def _with_packages(job: Job, installed: Dependencies) -> Job:
    """Returns the job with the project's installed packages, and its first `.venv` activated."""
    if not installed.folders:
        return job
    venvs, modules = (
        {name: (installed.project / name).resolve() for name in names}
        for names in (installed.venvs, installed.node_modules)
    )
    extras = [venv / part for venv in venvs.values() for part in ("share", "src")]
    # People add their keys to these scripts.
    private = [path for venv in venvs.values() for path in venv.glob("bin/*[aA]ctivate*")]
    for folder in modules.values():
        private += [p for p in folder.glob(".*") if p.is_dir() and p.name not in PACKAGE_STORES]
    wanted = {"project": installed.project, "venv": venvs, "node_modules": modules}
    given = {
        "borrow.py": script_source("borrow.py"),
        "borrow.json": json.dumps(wanted | {"private": private}, default=str),
    }
    # With one for each part of a project, the command's own folder decides which is meant.
    active = [f"{ITS_WORK}/{name}" for name in venvs if "/" not in name or len(venvs) == 1][:1]
    environment = {"UV_NO_SYNC": "1"} if venvs else {}
    environment |= {"VIRTUAL_ENV": active[0]} if active else {}
    if len(venvs) == 1:
        environment["UV_PROJECT_ENVIRONMENT"] = active[0]
    if modules:
        job = replace(job, home={**job.home, f"{OWN_FOLDER}/memory.cjs": File(NODE_SHIM.encode())})
        environment["NODE_OPTIONS"] = f'--require "{HOME}/{OWN_FOLDER}/memory.cjs"'
    # A stand-in comes first, since the environment may have the real program, such as aws.
    folders = (*(f"{venv}/bin" for venv in active), *job.first_on_path)
    return replace(
        job,
        home={**job.home, **{f"{GIVEN}/{name}": File(t.encode()) for name, t in given.items()}},
        tools=(*job.tools, str(programs.PYTHON), *(f"{v}/bin/python" for v in venvs.values())),
        folders=(*job.folders, *(str(p) for p in (*modules.values(), *extras) if p.is_dir())),
        secret=(*job.secret, *(path for path in private if not path.is_symlink())),
        first_on_path=tuple(sorted(folders, key=lambda one: not one.endswith(stand_ins.PROGRAMS))),
        environment={**environment, **job.environment},
    )
