"""Commands that read an agent's logs."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from regraft.errors import InputError
from regraft.ui.cli.options import Force, Json
from regraft.wording import counted

if TYPE_CHECKING:
    from regraft.engine.release.writing import Writer
    from regraft.trajectory import Trajectory

SHOWN = 40
COUNTS = ("steps", "tool_calls", "failed_calls", "input_tokens", "output_tokens")
FACTS = ("id", "format", "source", "parent", "is_subagent", "folder", "commit", "failed")


def trajectories(
    *paths: Annotated[Path, Parameter(help="Logs, or folders of them.", required=True)],
    export: Annotated[
        Path | None, Parameter(help="Also write each as ATIF v1.8, in this folder.")
    ] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Show how Claude Code, Codex, ATIF and AWorld logs are read."""
    from regraft import logs
    from regraft.logs.atif import is_export
    from regraft.ui.cli import output
    from regraft.ui.cli.views.copies import writer

    if export:
        _check_export(export, paths)
    problems: list[str] = []

    def warn(problem: str) -> None:
        problems.append(problem)
        if len(problems) <= SHOWN:
            output.say(problem, "yellow", console=output.err)

    rows: dict[str, dict[str, Any]] = {}
    with writer("trajectories", is_export, force=force, json=json) as files:
        for trajectory in logs.read(paths, warn):
            _add(rows, trajectory)
            if export:
                _export(trajectory, export, files)
    if not rows:
        named = ", ".join(map(str, paths))
        raise InputError(f"{named}: no conversation was found; name a log or a folder of logs")
    if json:
        output.emit_json({"trajectories": list(rows.values()), "problems": problems})
        return
    _show(list(rows.values()))
    if len(problems) > SHOWN:
        output.say(f"{len(problems):,} files were left out. --json names them all.")
    if export:
        output.say(f"Wrote them as ATIF to {export}.")


def _add(rows: dict[str, dict[str, Any]], trajectory: "Trajectory") -> None:
    """Adds a trajectory to its row. The parts of a very long conversation share one."""
    whole = trajectory.id.rpartition("#")[0] if trajectory.part > 1 else trajectory.id
    facts = {name: getattr(trajectory, name) for name in FACTS}
    row = rows.setdefault(whole, facts | dict.fromkeys(COUNTS) | {"skipped": Counter()})
    failures = [call.failed for call in trajectory.calls()]
    counts = (len(trajectory.steps), len(failures), sum(failures))
    tokens = (trajectory.input_tokens, trajectory.output_tokens)
    for name, count in zip(COUNTS, counts + tokens, strict=True):
        if count is not None:
            row[name] = (row[name] or 0) + count
    row["failed"] = trajectory.failed
    row["skipped"].update(trajectory.skipped)


def _show(rows: list[dict[str, Any]]) -> None:
    from regraft.ui.cli import output

    def number(count: int | None) -> str:
        return "unknown" if count is None else f"{count:,}"

    output.table(
        ("id", "format", "steps", "calls", "failed", "tokens in", "out"),
        (
            (row["id"], row["format"], *(number(row[name]) for name in COUNTS))
            for row in rows[:SHOWN]
        ),
    )
    calls, sent, written = (
        sum(row[name] or 0 for row in rows) for name in ("tool_calls", *COUNTS[-2:])
    )
    unknown = sum(row["input_tokens"] is None for row in rows)
    tokens = f"{sent:,} tokens in and {written:,} out"
    if unknown:
        tokens += f" ({unknown:,} uncounted)"
    output.say(
        f"{len(rows):,} trajector{'y' if len(rows) == 1 else 'ies'}, "
        f"{counted(calls, 'tool call')}, "
        f"{'no token counts' if unknown == len(rows) else tokens}."
        + (" --json shows them all." if len(rows) > SHOWN else "")
    )
    if skipped := sum((row["skipped"] for row in rows), Counter[str]()):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.most_common())
        output.say(f"Skipped: {reasons}.", "yellow")


def _check_export(folder: Path, paths: tuple[Path, ...]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--export {folder} is a file; name a folder")
    here = folder.resolve()
    for path in map(Path.resolve, paths):
        if here.is_relative_to(path) or (here, ".json") == (path.parent, path.suffix):
            raise InputError(
                f"--export {folder} is among the logs, which it could replace or double; "
                "name a folder elsewhere"
            )


def _export(trajectory: "Trajectory", folder: Path, files: "Writer") -> None:
    from regraft import canonical
    from regraft.logs import atif

    # An id comes from the log, so it is not trusted as a path.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", trajectory.id)[:100]
    if name != trajectory.id:
        name += "." + canonical.digest(trajectory.id)[:8]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    text = json.dumps(atif.export(trajectory), indent=2, ensure_ascii=False)
    files.write(folder / f"{name}.json", f"{text}\n".encode())
