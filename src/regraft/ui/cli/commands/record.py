"""Recording the web pages that an agent's task needs, so that a trial can replay them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from regraft.ui.cli.options import Json


def record(
    url: Annotated[str, Parameter(help="An http or https URL to GET.")],
    /,
    *more: Annotated[str, Parameter(help="Further URLs.")],
    output: Annotated[Path, Parameter(help="The HAR file to write, or to add to.")],
    json: Json = False,
) -> None:
    """Fetch URLs now, for agents in the offline sandbox to be given later."""
    from regraft.models.relay import recorder
    from regraft.models.relay.recordings import MAX_FILE_BYTES
    from regraft.ui.cli.output import emit_json, say
    from regraft.ui.cli.views.copies import writer

    before = None
    if output.is_file():
        with output.open("rb") as file:
            before = file.read(MAX_FILE_BYTES + 1)
    after, fetched = recorder.record(str(output), before, (url, *more))
    # Naming a HAR file is the order to add to it, and `record` has refused any other file.
    with writer("record", lambda _: True, force=True, json=json) as files:
        files.write(output, after, private=True)
    if json:
        emit_json({"output": str(output), "recorded": [asdict(one) for one in fetched]})
        return
    for one in fetched:
        masked = ", with secrets masked" if one.redacted else ""
        say(f"{one.status} {one.url} ({one.size:,} bytes{masked})")
        if one.leads_to:
            say(
                f"    It leads to another server. If that is needed, record {one.leads_to}",
                "yellow",
            )
    say(f"Wrote {output}.")
