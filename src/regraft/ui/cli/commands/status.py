"""Commands that show, check and trim a store."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from regraft.errors import InputError
from regraft.ui.cli.options import (
    DEFAULT_STORE,
    Flag,
    Force,
    Json,
    RepairConfig,
    StorePath,
    TargetName,
    TargetStore,
)
from regraft.wording import counted


def status(
    *,
    target: TargetName = None,
    store: TargetStore = None,
    config: RepairConfig = None,
    json: Json = False,
) -> None:
    """Show the active version, what awaits approval, and the spend.

    `--target lens`, with no name, shows every lens and miss.
    """
    from regraft.ui.cli import targets

    targets.find(target, store, config, json=json).status()


def log(
    *,
    store: StorePath = DEFAULT_STORE,
    all: Annotated[Flag, Parameter(help="Also the bookkeeping events.")] = False,
    json: Json = False,
) -> None:
    """Show the store's history, oldest first."""
    from dataclasses import asdict

    from regraft.store.store import open_store
    from regraft.ui.cli import output
    from regraft.ui.cli.views import history

    with open_store(store) as opened:
        events = list(opened.record.events(*(() if all else history.WORDINGS)))
    if json:
        output.emit_json({"events": [asdict(event) for event in events]})
    else:
        history.show_log(events)


def diff(
    version: Annotated[str | None, Parameter(help="The last one judged, if left out.")] = None,
    *,
    against: Annotated[str | None, Parameter(help="Its baseline, if left out.")] = None,
    store: StorePath = DEFAULT_STORE,
    json: Json = False,
) -> None:
    """Show a version's change as a patch, labelled with the evidence that it has."""
    from regraft import files
    from regraft.engine.release.status import origin
    from regraft.store import events
    from regraft.store.lineage import VersionChange
    from regraft.store.store import open_store
    from regraft.store.versions import short
    from regraft.ui.cli import output

    with open_store(store) as opened:
        if version is None and (judged := opened.record.last(events.VERDICT)):
            version = judged.body["candidate"]
        # The built-in agent's changes go in with no verdict.
        if version is None and (promoted := opened.record.last(events.PROMOTED)):
            version = VersionChange.of(promoted).version
        if version is None:
            raise InputError("no candidate has been judged yet; name a version")
        version = opened.versions.find(version)
        base, evidence = origin(opened, version)
        base = opened.versions.find(against) if against else base
        before = opened.versions.get(base).files if base else {}
        patch = files.diff(before, opened.versions.get(version).files)
    label = f"{short(version)} against {short(base or 'nothing')}; evidence: {evidence or 'none'}"
    if json:
        output.emit_json({"version": version, "against": base, "evidence": evidence, "diff": patch})
    elif sys.stdout.isatty():
        output.say(f"# {label}", "bold")
        output.show_diff(patch)
    else:
        sys.stdout.buffer.write(f"# {label}\n{patch}".encode())


def replays(
    run: Annotated[
        str | None, Parameter(help="Such as run-2; else the newest run or eval.")
    ] = None,
    *,
    store: StorePath = DEFAULT_STORE,
    export: Annotated[Path | None, Parameter(help="A folder for each trajectory, as ATIF.")] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Show what an agent did in a run's development trials."""
    from regraft.engine.release import replays
    from regraft.logs.atif import is_export
    from regraft.store.store import open_store
    from regraft.ui.cli.views import copies, transcripts

    with (
        open_store(store) as opened,
        copies.writer("replays", is_export, force=force, json=json) as files,
    ):
        transcripts.show(replays.of_run(opened, run), export, files, as_json=json)


def verify(*, store: StorePath = DEFAULT_STORE, json: Json = False) -> int:
    """Check a store for damage. Exits with 2 if there is any."""
    from regraft.store.store import open_store
    from regraft.store.verify import verify
    from regraft.ui.cli import output

    with open_store(store) as opened:
        problems = verify(opened)
    if json:
        output.emit_json({"ok": not problems, "problems": problems})
    elif problems:
        output.say("\n".join([*problems[:50], "Restore the store from a copy."]), "red")
    else:
        output.say("The record, every object, every trial and the spend check out.")
    return 2 if problems else 0


def gc(
    *,
    store: StorePath = DEFAULT_STORE,
    keep: Annotated[int, Parameter(help="How many of the newest runs stay whole.")] = 2,
    auto: Annotated[
        int | Literal["off"] | None,
        Parameter(help="Remove nothing now, but set how many runs stay whole after each run (20)."),
    ] = None,
    dry_run: Annotated[Flag, Parameter(help="Say what would go, and remove nothing.")] = False,
    json: Json = False,
) -> None:
    """Drop old runs' outputs and the candidates that were never judged. History and scores stay."""
    from dataclasses import asdict

    from regraft.store.retention import Retention, TrimResult, set_automatic, trim
    from regraft.store.store import open_store
    from regraft.ui.cli import output

    if keep < 0:
        raise InputError("--keep must be 0 or more")
    if isinstance(auto, int) and auto < 1:
        raise InputError("--auto must be 1 or more, or off")
    if auto and dry_run:
        raise InputError("--auto removes nothing now; leave out --dry-run")
    with open_store(store) as opened:
        if auto:
            set_automatic(opened, None if auto == "off" else auto)
        done = TrimResult([], [], 0) if auto else trim(opened, Retention(keep), dry_run=dry_run)
    if json:
        output.emit_json(asdict(done))
    elif auto == "off":
        output.say("Only `regraft gc` will trim this store.")
    elif auto:
        output.say(f"From now on, the newest {counted(auto, 'run')} of each target stay whole.")
    elif not done.runs and not done.versions:
        output.say("There is nothing to remove.")
    else:
        output.say(
            f"{'Would remove' if dry_run else 'Removed'} {done.bytes / 1e6:,.2f} MB: outputs and"
            f" feedback of {counted(len(done.runs), 'run')},"
            f" and {counted(len(done.versions), 'unjudged version')}."
        )
