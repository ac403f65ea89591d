"""Commands that change, place or run the active version."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from regraft.cli.options import DEFAULT_STORE, Config, Flag, Json, Reason, StorePath, VersionId
from regraft.errors import Fault, InputError

if TYPE_CHECKING:
    from regraft.release.rollback import Rollback


def promote(version: VersionId, *, store: StorePath = DEFAULT_STORE, json: Json = False) -> None:
    """Run the canaries of a version that passed, and make it active."""
    from regraft.cli import output
    from regraft.cli.display import display
    from regraft.cli.views import ending
    from regraft.release.promote import approve, target_of_version
    from regraft.store import lineage
    from regraft.store.store import open_store
    from regraft.store.versions import short
    from regraft.trials.run import Run

    with open_store(store) as opened, display() as watcher:
        version = opened.versions.find(version)
        canary = approve(opened, version, watcher)
        target = target_of_version(opened, version)
        active = lineage.lineage(opened.record, target)[-1]
        source = Run.load(opened, active.run).source if target == lineage.MAIN else None
    promoted = active.version == version
    if json:
        gates = [canary.model_dump()] if canary else []
        fields = {"promoted": promoted, "evidence": active.evidence, "gates": gates}
        output.emit_json({"active": active.version, **fields})
        return
    ending.show_gates([canary] if canary else [])
    which = short(active.version) + f" ({target})" * (target != lineage.MAIN)
    output.say(f"{which} {'is' if promoted else 'stays'} active.", "bold")
    if promoted:
        output.show_next(ending.after_promotion(version, store, source, target))


def install(
    version: VersionId,
    destination: Annotated[Path, Parameter(help="A folder, or a file for a single file.")],
    *,
    store: StorePath = DEFAULT_STORE,
    file: Annotated[str | None, Parameter(help="Install only this file of the version.")] = None,
    force: Annotated[
        Flag, Parameter(help="Replace edited files, take any folder, and ask no loader.")
    ] = False,
    json: Json = False,
) -> None:
    """Put the exact approved bytes in place."""
    from regraft.cli import output
    from regraft.cli.display import display
    from regraft.release import install
    from regraft.store.store import open_store

    with open_store(store) as opened, display() as watcher:
        version = opened.versions.find(version)
        changed = install.install(opened, version, destination, watcher, only=file, force=force)
    if json:
        output.emit_json({"version": version, "changed": changed})
    elif changed:
        for path in changed:
            output.say(f"Installed {output.near(Path(path))}")
        output.say(f"To go back: {output.command('rollback', '--store', store)}")
    else:
        output.say("Every file is already in place.")


def rollback(
    version: Annotated[
        str | None, Parameter(help="The version to retire, which must be the active one.")
    ] = None,
    *,
    store: StorePath = DEFAULT_STORE,
    reason: Reason = "a person asked",
    json: Json = False,
) -> None:
    """Retire the active version, restore its parent, and undo its installs."""
    from dataclasses import asdict

    from regraft.cli import output
    from regraft.release import rollback
    from regraft.store.store import open_store

    with open_store(store) as opened:
        done = rollback.rollback(
            opened, None if version is None else opened.versions.find(version), reason
        )
    if json:
        output.emit_json(asdict(done))
    else:
        output.say(_told(done))


def exec_(
    config: Config,
    *,
    run_id: Annotated[str, Parameter(help="Yours to choose. An id keeps its version and input.")],
    input: Annotated[str, Parameter(allow_leading_hyphen=True, help="One JSON value.")],
    json: Json = False,
) -> None:
    """Run the version pinned to an id on one input."""
    from json import dumps

    from regraft import canonical
    from regraft.cli import output
    from regraft.cli.display import display
    from regraft.config.load import store_of
    from regraft.release.pinned import execute
    from regraft.store.store import open_store
    from regraft.store.versions import short

    try:
        value = canonical.loads(input)
    except ValueError as error:
        raise InputError(
            f"--input is not one JSON value ({error}); write text in quotes, as '\"like this\"'"
        ) from None
    with open_store(store_of(config)) as store, display() as watcher:
        done = execute(store, run_id, value, watcher)
    if done.rolled_back:
        output.say(f"It failed a known case. {_told(done.rolled_back)}", console=output.err)
    result = done.output
    if result.failure:
        raise Fault(f"version {short(done.version)} failed: {result.failure}")
    if json:
        fields = {"matched": done.matched, "rolled_back": done.rolled_back is not None}
        output.emit_json({"version": done.version, "output": result.value, **fields})
    else:
        output.say(dumps(result.value) if result.is_json else result.value.removesuffix("\n"))


def _told(done: "Rollback") -> str:
    from regraft.store.versions import short

    return "\n".join(
        [
            f"Retired {short(done.retired)}; {short(done.active)} is active.",
            *(f"Undid the install of {path}" for path in dict.fromkeys(done.restored)),
            *(
                f"Left {path} alone, since it was edited after the install. It may still hold"
                " what was retired: `regraft diff VERSION` shows what to take out."
                for path in dict.fromkeys(done.kept)
            ),
        ]
    )
