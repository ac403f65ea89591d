"""Commands that change, place or run the active version."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from regraft.cli.options import (
    DEFAULT_STORE,
    Config,
    Flag,
    Json,
    Reason,
    StorePath,
    TargetName,
    VersionId,
)
from regraft.errors import Fault, InputError

if TYPE_CHECKING:
    from regraft.release.copies import Copy
    from regraft.release.rollback import Rollback


def promote(
    version: VersionId,
    *,
    store: StorePath = DEFAULT_STORE,
    accept: Annotated[
        Literal["likely"] | None, Parameter(help="Take a version that is recommended, not proven.")
    ] = None,
    install: Annotated[
        Path | None, Parameter(help="Then put it in place there, as `regraft install` does.")
    ] = None,
    dry_run: Annotated[Flag, Parameter(help="Say what its canaries would cost, and stop.")] = False,
    json: Json = False,
) -> None:
    """Run the canaries of a version that passed or is likely, and make it active."""
    from regraft.cli import output
    from regraft.cli.display import display
    from regraft.cli.views import ending
    from regraft.config import targets
    from regraft.release.promote import approve, target_of_version
    from regraft.store import lineage
    from regraft.store.store import open_store
    from regraft.store.versions import short
    from regraft.trials.run import Run

    if dry_run:
        _forecast(version, store, json, likely=bool(accept))
        return
    with open_store(store) as opened, display() as watcher:
        version = opened.versions.find(version)
        target = target_of_version(opened, version)
        targets.check_own(opened, target)
        canary = approve(opened, version, watcher, likely=bool(accept))
        active = lineage.lineage(opened.record, target)[-1]
        source = Run.load(opened, active.run).source if lineage.is_project(target) else None
    promoted = active.version == version
    fields = {"active": active.version, "promoted": promoted, "evidence": active.evidence}
    if not json:
        ending.show_gates([canary] if canary else [])
        which = short(active.version) + f" ({target})" * (target != lineage.MAIN)
        output.say(f"{which} {'is' if promoted else 'stays'} active.", "bold")
    placed = _install(version, install, store, json) if promoted and install else {}
    if json:
        output.emit_json(fields | {"gates": [canary.model_dump()] if canary else []} | placed)
    elif promoted and not install:
        output.show_next(ending.after_promotion(version, store, source, target))


def _forecast(version: str, store: Path, json: bool, *, likely: bool) -> None:
    from dataclasses import asdict

    from regraft.cli import output
    from regraft.release import canary, promote
    from regraft.store.store import open_store
    from regraft.store.versions import short
    from regraft.trials.judging import receipt_of
    from regraft.trials.run import Run

    with open_store(store) as opened:
        receipt = receipt_of(opened, version := opened.versions.find(version))
        objection = (
            promote.objection_to(opened, receipt, likely=likely)
            if receipt
            else "it has not been judged"
        )
        if objection or not receipt:
            raise InputError(f"{short(version)} cannot be promoted: {objection}")
        expected = canary.forecast(opened, Run.load(opened, receipt.run), version)
    if json:
        output.emit_json(asdict(expected) | {"warnings": list(receipt.cautions)})
    else:
        output.say("\n".join([*receipt.cautions, str(expected)]))


def install(
    version: VersionId,
    destination: Annotated[Path, Parameter(help="A folder, or a file for a single file.")],
    *,
    store: StorePath = DEFAULT_STORE,
    file: Annotated[str | None, Parameter(help="Install only this file of the version.")] = None,
    force: Annotated[
        Flag, Parameter(help="Replace any file, keeping a copy; take any folder; ask no loader.")
    ] = False,
    json: Json = False,
) -> None:
    """Put the exact approved bytes in place."""
    from regraft.cli import output

    placed = _install(version, destination, store, json, file, force)
    if json:
        output.emit_json(placed)


def _install(
    version: str,
    destination: Path,
    store: Path,
    quiet: bool,
    file: str | None = None,
    force: bool = False,
) -> dict[str, object]:
    from regraft.cli import output
    from regraft.cli.display import display
    from regraft.cli.views import copies
    from regraft.config import targets
    from regraft.release import install
    from regraft.release.rollback import undo_command
    from regraft.store.store import open_store

    kept: list[Copy] = []
    with open_store(store) as opened, display() as watcher:
        version = opened.versions.find(version)
        targets.check_own(opened, target := opened.versions.target(version))
        changed = install.install(
            opened, version, destination, watcher, only=file, force=force, tell=kept.extend
        )
    if changed and not quiet:
        for path in changed:
            output.say(f"Installed {output.near(Path(path))}")
        copies.tell(kept)
        output.say(f"To go back: {output.command(*undo_command(target, store, version))}")
    elif not quiet:
        output.say("Every file is already in place.")
    return {"version": version, "changed": changed, "replaced": copies.as_json(kept)}


def rollback(
    version: Annotated[
        str | None, Parameter(help="The version to retire, which must be its target's active one.")
    ] = None,
    *,
    store: StorePath = DEFAULT_STORE,
    target: TargetName = None,
    reason: Reason = "a person asked",
    json: Json = False,
) -> int:
    """Retire the active version, restore its parent, and undo its installs.

    Exits with 1 if the version is retired but an installed file could not be put back.
    """
    from regraft.cli import output
    from regraft.cli.views import copies
    from regraft.config import targets
    from regraft.release import rollback
    from regraft.store.store import open_store

    with open_store(store) as opened:
        version = None if version is None else opened.versions.find(version)
        target = targets.named(opened, target) if target else rollback.meant(opened, version)
        targets.check_own(opened, target)
        done = rollback.rollback(opened, version, reason, target)
    if json:
        names = ("target", "retired", "active", "restored", "kept")
        earlier = copies.as_json([one.copy for one in done.left if one.copy])
        failure = {} if done.is_whole else {"error": _told(done)}
        output.emit_json({n: getattr(done, n) for n in names} | {"replaced": earlier, **failure})
    else:
        output.say(_told(done))
    return 0 if done.is_whole else InputError.exit_code


def restore(
    id: Annotated[str | None, Parameter(help="A copy's id. If left out, they are listed.")] = None,
    *,
    to: Annotated[Path | None, Parameter(help="Write it here, and not where it was.")] = None,
    store: Annotated[
        Path | None,
        Parameter(help="If left out, .regraft and the store that keeps what outputs replaced."),
    ] = None,
    json: Json = False,
) -> None:
    """Get back a file that regraft replaced. What is in its place now is kept in turn."""
    from regraft import masking
    from regraft.cli import output
    from regraft.cli.views import copies as view
    from regraft.config import targets
    from regraft.home import outputs_store
    from regraft.release import copies
    from regraft.store.store import DATABASE, open_store

    usual = [one for one in (DEFAULT_STORE, outputs_store()) if (one / DATABASE).is_file()]
    found: list[Copy] = []
    for folder in [store] if store else usual:
        with open_store(folder) as opened:
            found += copies.every(opened)
    found.sort(key=lambda copy: copy.at)
    if id is None:
        if to:
            raise InputError("--to needs the id of a copy; `regraft restore` lists them")
        output.emit_json({"copies": view.as_json(found)}) if json else view.show_all(found)
        return
    copy = copies.find(found, id)
    with open_store(copy.store) as opened:
        if to is None and copy.by in ("install", "rollback"):
            targets.check_own(opened, copy.target)
        path, kept = copies.restore(opened, copy, to)
    if copy.is_masked and masking.MASK.encode() in path.read_bytes():
        output.say(
            f"Its secrets are no longer in {output.near(copy.path)}, so it has {masking.MASK} in"
            " their places.",
            console=output.err,
        )
    if json:
        output.emit_json({"restored": str(path), "replaced": view.as_json(kept)})
    else:
        output.say(f"Restored {output.near(path)}")
        view.tell(kept)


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
    from regraft.config.load import store_of, target_in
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
        done = execute(store, run_id, value, watcher, target_in(store, config))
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
    from regraft.cli.views import copies
    from regraft.store.lineage import MAIN
    from regraft.store.versions import short

    which = f" ({done.target})" * (done.target != MAIN)
    lines = [f"Retired {short(done.retired)}{which}; {short(done.active)} is active."]
    lines += [f"Undid the install of {path}" for path in dict.fromkeys(done.restored)]
    for one in done.left:
        lines.append(f"{'Could not restore' if one.failed else 'Left'} {one.path}: {one.why}.")
        if one.copy:
            lines.append(
                f"  To get back what was there before the install: {copies.command(one.copy)}"
            )
    if not done.is_whole:
        lines.append("Do not roll back again for these: that would retire the next version too.")
    return "\n".join(lines)
