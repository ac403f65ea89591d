"""The command that writes a report."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from regraft.ui.cli.options import DEFAULT_STORE, Flag, Force, Json, StorePath


def report(
    run: Annotated[
        str | None,
        Parameter(help="Such as run-2, or a candidate's id. The newest run, if left out."),
    ] = None,
    *,
    store: StorePath = DEFAULT_STORE,
    output: Annotated[Path, Parameter(help="The file to write.")] = Path("regraft-report.html"),
    held_out: Annotated[
        Flag,
        Parameter(
            help="Show the held-out cases too. That is recorded, and they prove nothing again."
        ),
    ] = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write an HTML report of a run: the change, the evidence and the cost."""
    from regraft.home import expanded
    from regraft.store.store import open_store
    from regraft.ui.cli.output import emit_json, say
    from regraft.ui.cli.views.copies import writer
    from regraft.ui.report import page
    from regraft.wording import counted

    output = expanded(output)
    with (
        open_store(store) as opened,
        writer("report", page.is_report, force=force, json=json) as files,
    ):
        written = page.write(opened, expanded(store), output, run, files, unseal=held_out)
    run = written.run.id if written.run else None
    if json:
        emit_json({"output": str(output.absolute()), "run": run, "unsealed": written.unsealed})
        return
    say(f"Wrote the report{f' on {run}' if run else ''}: {output.absolute().as_uri()}")
    if written.unsealed:
        shown = counted(written.unsealed, "sealed case")
        say(f"It opens {shown}. That is on record, and none will be held out again.", "yellow")
