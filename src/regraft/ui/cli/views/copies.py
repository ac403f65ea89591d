"""The copies of replaced files, each with the command that gets it back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regraft.engine.release import writing
from regraft.engine.release.copies import Copy
from regraft.home import outputs_store
from regraft.store.lineage import MAIN
from regraft.store.versions import short
from regraft.ui.cli import output

if TYPE_CHECKING:
    from regraft.engine.release.rollback import Rollback

SHOWN = 10


def command(copy: Copy) -> str:
    to = ("--to", Path(f"{copy.path.name}.{copy.id}")) if copy.is_originals else ()
    return output.command("restore", copy.id, *to, *_store_flag(copy))


def as_json(copies: Sequence[Copy]) -> list[dict[str, Any]]:
    return [
        {"id": one.id, "path": str(one.path), "at": one.at, "by": one.by, "command": command(one)}
        for one in copies
    ]


def show_kept(copies: Sequence[Copy], *, aside: bool = False, why: str = "To get it back") -> None:
    """Names each copy, with its `restore` command. `aside` prints to stderr, beside JSON."""
    lines = [
        f"Kept what {output.near(one.path)} held. {why}: {command(one)}" for one in copies[:SHOWN]
    ]
    if rest := copies[SHOWN:]:
        listing = output.command("restore", *_store_flag(rest[0]))
        lines.append(f"Kept {len(rest):,} more. To list them: {listing}")
    for line in lines:
        output.say(line, console=output.err if aside else output.out)


def rolled_back(done: "Rollback") -> str:
    """A project's rollback in words, with each file that it put back or left."""
    which = "" if done.target == MAIN else f" ({done.target})"
    lines = [f"Retired {short(done.retired)}{which}; {short(done.active)} is active."]
    lines += [f"Undid the install of {path}" for path in dict.fromkeys(done.restored)]
    for one in done.left:
        lines.append(f"{'Could not restore' if one.failed else 'Left'} {one.path}: {one.why}.")
        if one.copy:
            lines.append(f"  To get back what was there before the install: {command(one.copy)}")
    if not done.is_whole:
        lines.append("Do not roll back again for these: that would retire the next version too.")
    return "\n".join(lines)


def show_all(copies: Sequence[Copy]) -> None:
    for one in copies:
        output.say(f"{one.id}  {one.at[:19]}Z  {one.by:<12}  {output.near(one.path)}")
    if copies:
        output.show_next([("To get one back, such as the last:", command(copies[-1]))])
    else:
        output.say("regraft has replaced no file.")


@contextmanager
def writer(
    by: str, looks_own: writing.Recognizer, *, force: bool, json: bool
) -> Iterator[writing.Writer]:
    """Yields a writer of a command's output files. It names each copy kept, even on failure."""
    with writing.writer(by, looks_own, force=force) as files:
        try:
            yield files
        finally:
            show_kept(files.kept, aside=json)


def _store_flag(copy: Copy) -> tuple[Any, ...]:
    return () if copy.store == outputs_store().absolute() else ("--store", copy.store)
