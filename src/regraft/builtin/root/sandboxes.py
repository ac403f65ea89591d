"""The sandboxes of bodies and kernels, and how much of the host each is given."""

import os
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from regraft.agents.jobs import VIA_SHELL
from regraft.agents.preset import GATEWAY
from regraft.builtin.root.shipped_body import PACKAGE
from regraft.config.owner import Terms
from regraft.errors import InputError
from regraft.files import Tree, looks_like_credential
from regraft.home import DEFAULT_STORE, expanded, home
from regraft.sandbox import backends, programs
from regraft.sandbox.job import Exit, Job
from regraft.sandbox.plan import Share
from regraft.sandbox.programs import PYTHON
from regraft.sandbox.resident import Answer, Resident
from regraft.store.versions import Version

# The root watches a resident itself. This is only for a monitor whose root is stuck.
LIFE_SECONDS = 14 * 86_400
# The owner's next git command would run these on the host.
GITS_OWN = (".git/hooks", ".git/config")
WIDE = (Path("/home"), Path("/tmp"))
# No folder in these can be given, since a guard covers only what lies inside the folder.
LIBRARIES = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))
PYTHON_COMMAND = (*VIA_SHELL, str(PYTHON), "-s", "-S", "-B")


class Sandboxes:
    def __init__(self, terms: Terms, workspace: Path, changed: threading.Condition) -> None:
        self.terms, self.workspace, self.changed = terms, workspace, changed
        self._sandbox = backends.choose()
        self.has_network = self._sandbox.name == "bubblewrap"
        self._secret = terms.secret
        self._programs = tuple(str(expanded(name)) for name in terms.programs)
        for name in self._programs:
            programs.find(name)
        self._guards = _identities(self.share())

    def share(self) -> Share:
        """The workspace, with its read-only and hidden paths as they are now."""
        folder, own = self.workspace, Path.home().resolve()
        wide = (path.resolve() for path in (Path(tempfile.gettempdir()), own.parent, *WIDE))
        roots = (path.resolve() for path in (home(), PACKAGE.parent, *LIBRARIES))
        if any(map(folder.is_relative_to, roots)) or any(p.is_relative_to(folder) for p in wide):
            raise InputError(f"the agent cannot be given all of {folder}; go to a project's folder")
        hidden = [*self._secret, folder / DEFAULT_STORE]
        hidden += [
            path
            for path in folder.iterdir()
            if looks_like_credential(path.name) or (folder == own and path.name.startswith("."))
        ]
        # Whatever the root's next start would import, but for the folder that it is started in.
        fixed = [PACKAGE, Path(sys.prefix), Path(sys.base_prefix)]
        fixed += [Path(entry) for entry in sys.path if entry]
        # Landlock could guard these only by closing the top of the workspace.
        fixed += [folder / name for name in GITS_OWN if self.has_network]
        if self.has_network and (folder / ".git").is_file():  # it says where those two are
            fixed.append(folder / ".git")
        return Share(folder, _inside(folder, fixed), _inside(folder, hidden))

    def guards_are_stale(self) -> bool:
        """Whether a guarded file has been added or replaced since the body started.

        The sandbox guards a file, not its name, so the body must then be restarted.
        """
        return _identities(self.share()) != self._guards

    def warnings(self) -> list[str]:
        if self.has_network:
            return []
        share = self.share()
        guarded = [path.name for path in (*share.hidden, *share.read_only)]
        closed = f", and cannot add or replace files beside {guarded[0]}" if guarded else ""
        return [
            f"Without bubblewrap the agent has no network{closed}, and can change the permissions"
            " of files outside this folder. Install bubblewrap to mend that."
        ]

    def body(self, version: Version, answer: Answer) -> Resident:
        terms = self.terms
        servers = filter(None, (programs.on_host(s.command[0]) for s in terms.mcp.values()))
        proxies = {"http_proxy": GATEWAY, "https_proxy": GATEWAY, "no_proxy": "127.0.0.1,localhost"}
        proxies |= {name.upper(): value for name, value in proxies.items()}
        share = self.share()
        self._guards = _identities(share)
        job = replace(
            self._job(version.files, ("-m", "body"), LIFE_SECONDS),
            share=share,
            programs=(*self._programs, *map(str, servers)),
            environment=(proxies if self.has_network else {}) | terms.environment,
            gateway=(lambda _: None) if self.has_network else None,
        )
        return Resident(version.id, self._sandbox, job, answer, self.changed)

    def isolated(self, version: Version, module: str, answer: Answer) -> Resident:
        """With no workspace and no network."""
        job = self._job(version.files, ("-m", module), LIFE_SECONDS)
        return Resident(version.id, self._sandbox, job, answer, self.changed)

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


def _identities(share: Share) -> dict[Path, tuple[int, int]]:
    found = {}
    for path in (*share.read_only, *share.hidden):
        with suppress(FileNotFoundError):
            status = path.stat()  # a file that is saved twice can get its old number back
            found[path] = (status.st_ino, 0 if path.is_dir() else status.st_ctime_ns)
    return found


def _inside(folder: Path, paths: Sequence[Path]) -> tuple[Path, ...]:
    real = {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}  # noqa: PTH110
    inside = {path for path in real if folder in path.parents}
    return tuple(sorted(path for path in inside if inside.isdisjoint(path.parents)))
