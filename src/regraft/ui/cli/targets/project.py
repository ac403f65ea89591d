"""A project as a target, and what the other kinds share with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.engine import configs
from regraft.errors import InputError
from regraft.home import expanded
from regraft.store import lineage
from regraft.store.lineage import MAIN, SELF
from regraft.store.releases import Releases
from regraft.store.store import DATABASE, Store, open_store
from regraft.store.versions import short
from regraft.ui.cli import output
from regraft.ui.cli.options import DEFAULT_STORE

if TYPE_CHECKING:
    from regraft.engine.release.copies import Copy
    from regraft.targets.agents.connecting import Background


@dataclass(frozen=True)
class Approval:
    """The flags of `promote`."""

    accept: str | None
    install: Path | None
    dry_run: bool


@dataclass(frozen=True)
class Project:
    """A config's or a Python caller's target. Other kinds replace what differs for them."""

    name: str  # what follows the colon; for a project, all of --target. It may be empty
    named_store: Path | None
    json: bool
    config: Path | None = None  # a repair's

    @property
    def store(self) -> Path:
        return self.named_store or DEFAULT_STORE

    def status(self) -> None:
        from regraft.engine.release.status import status
        from regraft.ui.cli.views import history

        queue = None if self.name else _background_of(self.store)
        found = None
        if has_database(self.store) or not queue:  # the hook queues before any run has made a store
            with self._opened() as store:
                found = status(store, self._stored_name(store))
        fields = found.as_json() if found else {}
        if found and not self.json:
            history.show_status(found, self.store)
        if queue:
            from regraft.ui.cli.views import background

            fields |= background.as_json(queue)
            if not self.json:
                background.show(queue)
        if self.json:
            output.emit_json(fields)

    def roll_back(self, version: str | None, reason: str) -> int:
        """Returns the exit code."""
        from regraft.engine.release import rollback
        from regraft.ui.cli.views import copies

        with self._opened() as store:
            if lineage.active(store.record, SELF):
                if self.name:
                    raise InputError(
                        "this is the built-in agent's store; give --target agent, tool:NAME,"
                        " note:ID or generation"
                    )
                from regraft.ui.cli.targets.agent import Agent  # which imports this module

                return Agent("", self.store, self.json).roll_back(version, reason)
            version = None if version is None else store.versions.find(version)
            target = self._stored_name(store) or rollback.target_to_roll_back(store, version)
            configs.check_own(store, target)
            done = rollback.rollback(store, version, reason, target)
        if self.json:
            names = ("target", "retired", "active", "restored", "kept")
            earlier = copies.as_json([one.copy for one in done.left if one.copy])
            failure = {} if done.is_whole else {"error": copies.rolled_back(done)}
            fields = {name: getattr(done, name) for name in names}
            output.emit_json(fields | {"replaced": earlier, **failure})
        else:
            output.say(copies.rolled_back(done))
        return 0 if done.is_whole else InputError.exit_code

    def promote(self, version: str | None, approval: Approval) -> None:
        from regraft.engine.release.promote import approve, target_of_version
        from regraft.engine.run import Run
        from regraft.ui.cli.display import display
        from regraft.ui.cli.views import ending

        with self._opened() as store:
            version = self._candidate(store, version)
            target = target_of_version(store, version)
            if approval.install and not lineage.is_project(target):
                raise InputError(f"{lineage.title(target)} has no install; leave out --install")
            if approval.dry_run:
                self._forecast(store, version, approval.accept)
                return
            configs.check_own(store, target)
            with display() as watcher:
                canary = approve(store, version, watcher, accept=approval.accept)
            active = lineage.lineage(store.record, target)[-1]
            source = Run.load(store, active.run).source if lineage.is_project(target) else None
        promoted, gates = active.version == version, [canary] if canary else []
        if not self.json:
            ending.show_gates(gates)
            which = "" if target == MAIN else f" ({target})"
            verb = "is" if promoted else "stays"
            output.say(f"{short(active.version)}{which} {verb} active.", "bold")
        placed = self.install(version, approval.install) if promoted and approval.install else {}
        if self.json:
            fields = {"active": active.version, "promoted": promoted, "evidence": active.evidence}
            output.emit_json(fields | {"gates": [gate.model_dump() for gate in gates]} | placed)
        elif promoted and not approval.install:
            output.show_next(ending.after_promotion(version, self.store, source, target))

    def install(
        self, version: str, destination: Path, file: str | None = None, force: bool = False
    ) -> dict[str, object]:
        """Returns the JSON, which the caller prints."""
        from regraft.engine.release import install
        from regraft.engine.release.rollback import undo_command
        from regraft.ui.cli.display import display
        from regraft.ui.cli.views import copies

        kept: list[Copy] = []
        with self._opened() as store, display() as watcher:
            version = store.versions.find(version)
            configs.check_own(store, target := store.versions.target(version))
            changed = install.install(
                store, version, destination, watcher, only=file, force=force, tell=kept.extend
            )
        if changed and not self.json:
            for path in changed:
                output.say(f"Installed {output.near(Path(path))}")
            copies.show_kept(kept, why="To get only that file back, and leave the version active")
            back = output.command(*undo_command(target, self.store, version))
            output.say(f"To go back, which retires the version and undoes the install: {back}")
        elif not self.json:
            output.say("Every file is already in place.")
        return {"version": version, "changed": changed, "replaced": copies.as_json(kept)}

    @contextmanager
    def _opened(self) -> Iterator[Store]:
        if not (self.named_store or has_database(self.store)):
            raise InputError(
                f"there is no store at {self.store.absolute()}. For a project elsewhere, give"
                " --store the folder that evolve used. For anything else, give --target agent,"
                " files, tool:NAME, note:ID, generation, lens:NAME or repair"
            )
        with open_store(self.store) as store:
            yield store

    def _stored_name(self, store: Store) -> str | None:
        """The target's name in the record, or None if none was named."""
        return configs.named(store, self.name) if self.name else None

    def _candidate(self, store: Store, typed: str | None) -> str:
        """The version to promote: the one that was typed, or the only one that awaits approval."""
        from regraft.engine.release.promote import target_of_version
        from regraft.engine.release.status import status

        target = self._stored_name(store)
        if typed is not None:
            version = store.versions.find(typed)
            if target not in (None, target_of_version(store, version)):
                raise InputError(f"{short(version)} is not a judged version of {target}")
            return version
        found = status(store, target)
        if not (waiting := found.awaiting + found.likely):
            raise InputError("no version of this target awaits approval; name the one to promote")
        if len(waiting) > 1:
            raise InputError(f"{', '.join(map(short, waiting))} await approval; name one of them")
        return waiting[0]

    def _forecast(self, store: Store, version: str, accept: str | None) -> None:
        from dataclasses import asdict

        from regraft.engine.release import promote
        from regraft.engine.run import Run
        from regraft.engine.verdict import last_verdict

        receipt = last_verdict(store, version)
        if receipt is None:
            raise InputError(f"{short(version)} cannot be promoted: it has not been judged")
        if objection := promote.objection_to(store, receipt, accept=accept):
            raise InputError(f"{short(version)} cannot be promoted: {objection}")
        expected = promote.canary_forecast(store, Run.load(store, receipt.run), version)
        if self.json:
            output.emit_json(asdict(expected) | {"warnings": list(receipt.cautions)})
        else:
            output.say("\n".join([*receipt.cautions, str(expected)]))


def has_database(store: Path) -> bool:
    return (expanded(store) / DATABASE).is_file()


def check_active(store: Store, target: str, typed: str | None) -> None:
    if typed is not None:
        Releases(store).check_active(target, store.versions.find(typed))


def _background_of(store: Path) -> "Background | None":
    """Returns the state of the store's project, if that uses the hook at all."""
    for config in (store.parent / "regraft.toml", Path("regraft.toml")):
        try:
            if b"agent" not in config.read_bytes():
                continue
        except OSError:
            continue
        from regraft.targets.agents import connecting  # slow to import

        state = connecting.background(config)
        if state and state.is_used and state.store.resolve() == store.resolve():
            return state
    return None


def refuse_flags(approval: Approval, what: str) -> None:
    if approval.accept or approval.install or approval.dry_run:
        raise InputError(f"--accept, --install and --dry-run are not for {what}; leave them out")
