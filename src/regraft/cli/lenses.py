"""Lenses and misses in words, and the loop that learns from them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from regraft.cli import ending, output
from regraft.cli.display import display
from regraft.cli.output import heading, say, show_next, table
from regraft.config.review_form import ReviewTerms
from regraft.errors import Fault, InputError
from regraft.lenses import lens
from regraft.review import learning, overlay, queue
from regraft.review.queue import Entry
from regraft.store.store import Store
from regraft.store.versions import short

LONGEST_PAUSE = 900


def show_status(store: Store | None, named: Path | None, *, as_json: bool) -> None:
    own = {one.name: one for one in overlay.own(store)} if store else {}
    entries = list(queue.entries(store).values()) if store else []
    rows: list[dict[str, Any]] = [
        {"name": one.name, "bundled": one.name not in own, "cwe": one.cwes, "files": one.files}
        | {key: getattr(own.get(one.name), key, None) for key in ("version", "evidence")}
        | {"text": one.instructions}
        for one in lens.in_tree(overlay.in_force(store))
    ]
    if as_json:
        output.emit_json({"lenses": rows, "misses": [entry.as_json() for entry in entries]})
        return
    table(
        ("lens", "version", "evidence", "looks for"),
        (
            (
                *(row["name"], short(row["version"] or "bundled"), row["evidence"] or ""),
                ", ".join(row["cwe"]) or " ".join(row["text"].split())[:60],
            )
            for row in rows
        ),
    )
    if entries:
        heading("Misses")
        table(("", "", ""), ((entry.id, _place(entry), _standing(entry)) for entry in entries))
    show_next(dict.fromkeys(step for entry in entries for step in _next(entry, named)))


def show_entry(entry: Entry, named: Path | None, *, as_json: bool) -> None:
    if as_json:
        output.emit_json(entry.as_json())
    else:
        say(f"{entry.id}, at {_place(entry)}: {_standing(entry)}.")
        show_next(_next(entry, named))


@dataclass
class Lesson:
    store: Store
    named: Path | None
    terms: ReviewTerms
    curated: Path | None
    auto_promote: bool
    as_json: bool
    told: list[dict[str, Any]] = field(default_factory=list)

    def once(self) -> None:
        if self.curated:
            learning.take_in(self.store, self.curated)
        self._learn()
        if self.as_json:
            output.emit_json({"misses": self.told})
        elif not self.told:
            say("No approved miss is waiting.")

    def watch(self, seconds: float) -> None:
        """Until it is interrupted. A file that is half saved, or an outage, only makes it wait."""
        say("Watching for approved misses; Ctrl-C ends it.", console=output.err)
        pause, problem = seconds, None
        while True:
            problem = self._take_in(problem)
            try:
                paused = self._learn()
            except Fault as fault:
                paused = True
                say(f"{fault}; it will be tried again.", "yellow", console=output.err)
            pause = min(2 * pause, max(seconds, LONGEST_PAUSE)) if paused else seconds
            time.sleep(pause)

    def _take_in(self, said: str | None) -> str | None:
        try:
            if self.curated:
                learning.take_in(self.store, self.curated)
        except InputError as error:
            if str(error) != said:
                say(str(error), "yellow", console=output.err)
            return str(error)
        return None

    def _learn(self) -> bool:
        """Whether the day's budget has paused it."""
        while queue.waiting(self.store):
            with display() as watcher:
                done = learning.learn(self.store, self.terms, watcher, self.auto_promote)
            if not done:
                break
            entry, project, outcome = done
            self.told.append(
                entry.as_json() | {"result": outcome.as_json() if outcome else entry.result}
            )
            if not self.as_json:
                if outcome:
                    ending.show_result(outcome, project)
                say(f"\n{entry.id}, at {_place(entry)}: {_standing(entry)}.")
                show_next(_next(entry, self.named, fresh=True))
            if outcome and outcome.paused:
                return True
        return False


def _place(entry: Entry) -> str:
    return f"{output.near(Path(entry.miss.path))}:{entry.miss.line}"


def _standing(entry: Entry) -> str:
    if not entry.result:
        return entry.state
    outcome, reason = entry.result["outcome"], entry.result["reason"]
    told = f"{entry.lens}, {outcome.replace('_', ' ')}"
    return told if outcome in ("promoted", "awaiting_approval") else f"{told}: {reason}"


def _next(entry: Entry, named: Path | None, *, fresh: bool = False) -> Iterator[tuple[str, str]]:
    def command(*words: str) -> str:
        return output.command("lens", *words, *(("--store", named) if named else ()))

    outcome, name = entry.result.get("outcome"), str(entry.lens)
    approve = command("approve", entry.id, "--fixtures", "fixtures.toml", "--allow-source-access")
    if entry.state == "pending":
        yield f"List fixtures for {entry.id}, as docs/review.md shows, and then:", approve
    elif entry.state == "approved":
        yield "Write and test a lens:", command("learn", "--model", "MODEL")
    elif outcome == "awaiting_approval":
        yield f"Run the canary of {name}, and use it:", command("promote", name)
    elif fresh and outcome == "promoted":
        yield "Go back at any time:", command("rollback", name)
    elif fresh and outcome:
        yield "To try again, approve it again, with these fixtures or better ones:", approve
