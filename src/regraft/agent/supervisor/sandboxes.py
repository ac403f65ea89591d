"""The sandboxes of bodies and kernels, and how much of the host each is given."""

import os
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from regraft.agent.config import Terms
from regraft.agent.supervisor.git_guard import GitGuard
from regraft.agent.supervisor.secrets import Masks, Survey
from regraft.agent.supervisor.shipped_body import PACKAGE
from regraft.errors import InputError
from regraft.files import Tree, looks_like_credential
from regraft.home import DEFAULT_STORE, expanded, home
from regraft.sandbox import backends, programs
from regraft.sandbox.job import Exit, Job
from regraft.sandbox.plan import SharedFolder
from regraft.sandbox.process import RequestHandler, SandboxProcess
from regraft.sandbox.programs import PYTHON
from regraft.store.versions import Version
from regraft.targets.agents.jobs import VIA_SHELL
from regraft.targets.agents.settings import GATEWAY

# The root watches a resident itself. This is only for a monitor whose root is stuck.
LIFE_SECONDS = 14 * 86_400
MOST_GUARDS = 1000  # of each kind, since bubblewrap takes 9,000 arguments
WIDE = (Path("/home"), Path("/tmp"))
# No folder in these can be given, since a guard covers only what lies inside the folder.
LIBRARIES = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))
PYTHON_COMMAND = (*VIA_SHELL, str(PYTHON), "-s", "-S", "-B")


class Sandboxes:
    def __init__(
        self,
        terms: Terms,
        workspace: Path,
        changed: threading.Condition,
        warn: Callable[[str], None],
    ) -> None:
        self.terms, self.workspace, self.changed = terms, workspace, changed
        self._sandbox = backends.choose()
        self.has_network = self._sandbox.name == "bubblewrap"
        self._secret = terms.secret
        self._programs = tuple(str(expanded(name)) for name in terms.programs)
        for name in self._programs:
            programs.find(name)
        _check_narrow(workspace)
        self.masks, self._warn = Masks(), warn
        self._survey, self._surveying = Survey(workspace), threading.Lock()
        self._git = GitGuard(workspace, self._survey.take(self._private()).repositories)
        self._unsettled: set[str] = set()
        self.share()
        self._guards = self._needed()

    def share(self) -> SharedFolder:
        """The workspace, with its read-only and hidden paths as they are now.

        Looking for them also teaches `masks` its secrets, and sets aside what would make git run.
        """
        folder = self.workspace
        with self._surveying:
            private = self._private()
            found = self._survey.take(private)
            self.masks.learn(found.secrets)
            gits, told = self._git.check(found.repositories)
            for warning in set(told) - self._unsettled:
                self._warn(warning)
            self._unsettled = set(told)
            # Whatever the root's next start would import, but for the folder that it is started in.
            code = [PACKAGE, Path(sys.prefix), Path(sys.base_prefix)]
            code += [Path(entry) for entry in sys.path if entry]
            at_top = [path for path in folder.glob("*") if _is_for_credentials(path)]
            hidden = [*private, *at_top, *found.credentials[:MOST_GUARDS]]
            self._share = SharedFolder(
                folder,
                read_only=_inside(folder, [*code, *gits[:MOST_GUARDS]]),
                hidden=_inside(folder, hidden),
                pinned=_inside(folder, [*code, *private, folder / ".git/config"]),
            )
            return self._share

    def guards_are_stale(self) -> bool:
        """Whether the last `share` found a guarded file that is newer than the body.

        The sandbox guards a file, not its name, so the body must then be restarted.
        """
        return not self._needed() <= self._guards

    def warnings(self) -> list[str]:
        if self.has_network:
            return []
        return ["Without bubblewrap the agent has no network. Install bubblewrap to mend that."]

    def _private(self) -> tuple[Path, ...]:
        folder = self.workspace
        dotted = folder.glob(".*") if folder == Path.home().resolve() else ()
        return _inside(folder, [*self._secret, folder / DEFAULT_STORE, *dotted])

    def _needed(self) -> set[tuple[int, int]]:
        share = self._share
        paths = [*share.read_only, *share.hidden]
        if not self.has_network:
            # Beside a hidden file, Landlock runs only programs that were there when it began.
            ways = {way for path in share.hidden for way in path.parents}
            closed = (way for way in ways if way.is_relative_to(share.folder))
            return _identities(paths) | {
                (entry.inode(), 0) for way in closed for entry in _may_hold_programs(way)
            }
        return _identities(paths)

    def body(self, version: Version, answer: RequestHandler) -> SandboxProcess:
        terms = self.terms
        servers = filter(None, (programs.on_host(s.command[0]) for s in terms.mcp.values()))
        proxies = {"http_proxy": GATEWAY, "https_proxy": GATEWAY, "no_proxy": "127.0.0.1,localhost"}
        proxies |= {name.upper(): value for name, value in proxies.items()}
        share = self.share()
        self._guards = self._needed()
        job = replace(
            self._job(version.files, ("-m", "body"), LIFE_SECONDS),
            share=share,
            programs=(*self._programs, *map(str, servers)),
            environment=(proxies if self.has_network else {}) | terms.environment,
            gateway=(lambda _: None) if self.has_network else None,
        )
        return SandboxProcess(version.id, self._sandbox, job, answer, self.changed)

    def isolated(self, version: Version, module: str, answer: RequestHandler) -> SandboxProcess:
        """With no workspace and no network."""
        job = self._job(version.files, ("-m", module), LIFE_SECONDS)
        return SandboxProcess(version.id, self._sandbox, job, answer, self.changed)

    def python(self, files: Tree, arguments: Sequence[str]) -> Exit:
        return self._sandbox.run(self._job(files, arguments, self.terms.gate_seconds))

    def _job(self, files: Tree, arguments: Sequence[str], seconds: float) -> Job:
        limits = {"timeout_seconds": seconds, "cpus": backends.cores()}
        return Job(
            files=files,
            command=(*PYTHON_COMMAND, *arguments),
            stdin=b"",
            limits=self.terms.limits.model_copy(update=limits),
            secret=self._secret,
            tools=(str(PYTHON),),
        )


def _check_narrow(folder: Path) -> None:
    homes = Path.home().resolve().parent
    wide = (path.resolve() for path in (Path(tempfile.gettempdir()), homes, *WIDE))
    roots = (path.resolve() for path in (home(), PACKAGE.parent, *LIBRARIES))
    if any(map(folder.is_relative_to, roots)) or any(p.is_relative_to(folder) for p in wide):
        raise InputError(f"the agent cannot be given all of {folder}; go to a project's folder")


def _is_for_credentials(path: Path) -> bool:
    """At the top, a name is enough, unless it is that of a virtual environment."""
    return looks_like_credential(path.name) and not os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110


def _may_hold_programs(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        named = (entry for entry in entries if "cache" not in entry.name)
        return [entry for entry in named if os.access(entry, os.X_OK)]
    return []


def _identities(paths: Sequence[Path]) -> set[tuple[int, int]]:
    found = set()
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()  # a file that is saved twice can get its old number back
            found.add((status.st_ino, 0 if path.is_dir() else status.st_ctime_ns))
    return found


def _inside(folder: Path, paths: Sequence[Path]) -> tuple[Path, ...]:
    real = {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}  # noqa: PTH110
    inside = {path for path in real if folder in path.parents}
    return tuple(sorted(path for path in inside if inside.isdisjoint(path.parents)))
