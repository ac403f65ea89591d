"""Shows what a case's trials will be served in place of outside services."""

import textwrap
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from regraft import canonical
from regraft.logs.exchanges import Served
from regraft.ui.cli.output import say
from regraft.wording import counted

COLUMNS = ("exchanges", "matcher")
LISTED, QUOTED = 5, 70


def show_in_brief(cells: Mapping[str, Any]) -> None:
    """Shows the start of the first few requests and responses, on a line each."""
    served = Served(**{name: cells[name] for name in COLUMNS if cells.get(name)})
    if not (answered := [one for one in served.exchanges if one.response is not None]):
        return
    also = ", also for requests in other words" if served.matcher else ""
    say(f"  Its replay is served {counted(len(answered), 'response')} from the log{also}:", "dim")
    for one in answered[:LISTED]:
        asked, said = (" ".join(str(text).split()) for text in (one, one.response))
        say(f"    {canonical.clip(asked, 2 * QUOTED)} -> {_start(said)}", "dim")


def _start(text: str) -> str:
    return text if len(text) <= QUOTED else f"{text[:QUOTED]}..."


def show(cells: Mapping[str, Any]) -> None:
    """Shows every exchange and the matcher in full, for a person to approve."""
    given = {name: cells[name] for name in COLUMNS if cells.get(name)}
    try:
        served = Served(**given)
    except ValidationError:  # reading the case says what is wrong
        say(f"  {'served':<10} {canonical.as_text(given)}", "yellow")
        return
    for one in served.exchanges:
        if one.response is None:
            say(f"  {'unserved':<10} {one} (the log has no whole response)", "yellow")
            continue
        status = f" (status {one.status or '200, which is assumed'})" if one.kind == "http" else ""
        say(f"  {'served':<10} {one}{status}")
        say(textwrap.indent(one.response.rstrip() or "(no output)", " " * 15), "dim")
    if served.matcher:
        say(f"  {'matcher':<10} This code decides what requests in other words are served:")
        say(textwrap.indent(served.matcher.code.rstrip(), " " * 15), "dim")
        for example in served.matcher.examples:
            say(f"{'':<13}It takes `{example.request}` for `{served.exchanges[example.same_as]}`.")
