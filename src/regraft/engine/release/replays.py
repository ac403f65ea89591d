"""Reads what an agent did in a run's development trials. Other lanes' trials are never shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from regraft.cases.case import DEVELOPMENT
from regraft.cases.split import in_lane
from regraft.engine.run import Run
from regraft.errors import InputError
from regraft.store import events
from regraft.store.store import Store
from regraft.trial import Output

Role = Literal["baseline", "candidate", "evaluated"]  # the last is the version that `eval` scored


@dataclass(frozen=True)
class StoredReplay:
    """One stored output of an agent."""

    number: int
    version: str
    role: Role
    case: str
    output: Output


def of_run(store: Store, name: str | None) -> Iterator[StoredReplay]:
    """Yields the development replays of a run, or of the newest run or `eval` if none is named."""
    started = store.record.last(events.RUN_STARTED, subject=name)
    scored = None if name else store.record.last(events.EVAL_STARTED)
    baseline = None
    if scored and "blobs" in scored.body and scored.seq > (started.seq if started else 0):
        name, cases = f"eval-{scored.seq}", store.blobs.get_json(scored.body["blobs"]["cases"])
    elif started:
        name, baseline = started.subject, started.body["baseline"]
        cases = {c.setup: c.id for c in in_lane(Run.load(store, name).cases, DEVELOPMENT)}
    else:
        raise InputError(f"this store has no {name or 'run'}; `regraft log` lists its runs")
    for number, version, setup, output in store.outputs.of_run(name):
        if setup in cases and output.replay:
            role: Role = "baseline" if version == baseline else "candidate"
            yield StoredReplay(
                number, version, role if baseline else "evaluated", cases[setup], output
            )
