"""The sandbox that runs jobs on this machine, under either backend."""

import os
import re
import tempfile
from contextlib import suppress
from functools import cache
from itertools import dropwhile
from pathlib import Path

from regraft.files import Tree
from regraft.redaction import holds_secret
from regraft.sandbox import gateway_port, pool, programs, view
from regraft.sandbox.job import Exit, Job, exports, refuse_gateway
from regraft.sandbox.plan import Backend, Plan
from regraft.store.snapshot import SKIPPED

GIT_SETTINGS = Path("/etc/gitconfig")


class LocalSandbox:
    def __init__(self, backend: Backend) -> None:
        self.name = backend.name
        self._backend = backend

    def run(self, job: Job) -> Exit:
        has_network = self._backend.has_namespaces
        if not has_network:
            refuse_gateway(
                job,
                self.name,
                "Install the bubblewrap package and choose it: see `regraft doctor`.",
            )
        prepare = programs.resolve(job.prepare, job.files, built=False) if job.prepare else ()
        build = programs.resolve(job.build, job.files, built=False) if job.build else ()
        command = programs.resolve(job.command, job.files, built=bool(build))
        named = [Path(word) for word in (command[0], *build[:1]) if word.startswith("/")]
        usual = [path for path in map(programs.on_host, programs.INTERPRETERS) if path]
        on_path = (*named, *map(programs.find, job.programs), *usual)
        tools = [*map(programs.find, job.tools), *([programs.PYTHON] if job.gateway else [])]
        tools += [Path(word) for word in prepare[:1] if word.startswith("/")]
        tools += [] if has_network else _git_settings()
        shown = view.view_for((*on_path, *tools, *map(Path, job.folders)), job.secret)
        plan = Plan(
            backend=self._backend,
            files=dict(job.files),
            build=build,
            command=command,
            stdin=job.stdin,
            view=shown,
            search_path=view.search_path(on_path),
            scratch=Path(tempfile.gettempdir()).resolve(),
            keep=job.keep,
            left_out=SKIPPED if job.keep_workspace else None,
            home=dict(job.home),
            exports=exports(job.environment),
            prepare=prepare,
            loopback=has_network and (job.loopback or job.gateway is not None),
            gateway=gateway_port.opening() if job.gateway else "",
            linked=job.link is not None,
            share=job.share,
            # What covers a secret is fixed when a sandbox starts, and a parent's lasts.
            forks=job.forkable and not build and not shown.hidden and _forks(command, job.files),
            **job.limits.model_dump(),
        )
        return Exit(*pool.run(plan, job.batch, job.gateway, job.link))


@cache
def _git_settings() -> list[Path]:
    """Landlock cannot make a file seem absent, and git stops at settings that it may not read."""
    with suppress(OSError):
        if not holds_secret(GIT_SETTINGS.read_text(errors="replace")):
            return [GIT_SETTINGS]
    return []


def _forks(command: tuple[str, ...], files: Tree) -> bool:
    """Whether this is Python itself, on one of the job's files, with flags that let it be hooked.

    Should the hook fail to load, the parent then finds nothing to run.
    """
    program = Path(command[0])
    if os.environ.get("REGRAFT_FORK") == "0" or not _is_python(program):
        return False
    match list(dropwhile(re.compile("-[uBO]+").fullmatch, command[1:])):
        case ["-m", module, *_]:
            path = module.replace(".", "/")
            return f"{path}.py" in files or f"{path}/__main__.py" in files
        case [script, *_]:
            return not script.startswith("-") and script.removeprefix("./") in files
    return False


@cache
def _is_python(program: Path) -> bool:
    """Not a script of that name, which would do its own work once and not for each job."""
    if program.is_absolute() and re.fullmatch(r"python[\d.]*", program.name):
        with suppress(OSError), program.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    return False
