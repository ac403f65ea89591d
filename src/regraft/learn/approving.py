"""Lists the mined cases that wait for approval, and records a person's decisions."""

from collections.abc import Sequence

from regraft.cases import approval
from regraft.cases.rows import Row
from regraft.config.setup import Setup
from regraft.errors import InputError
from regraft.learn import mined_file
from regraft.store.store import open_store


def waiting(setup: Setup) -> list[Row]:
    """A case that was edited since its approval waits again."""
    decided = approval.decisions(setup.store)
    return [row for row in mined_file.read(setup.mined) if approval.digest(row) not in decided]


def any_approved(setup: Setup) -> bool:
    decided = approval.decisions(setup.store)
    return any(decided.get(approval.digest(row)) for row in mined_file.read(setup.mined))


def named(setup: Setup, ids: Sequence[str]) -> list[Row]:
    rows = {str(row.cells.get("id")): row for row in mined_file.read(setup.mined)}
    if unknown := [name for name in ids if name not in rows]:
        raise InputError(f"{setup.mined} has no case {unknown[0]}; give a whole id from that file")
    return [rows[name] for name in dict.fromkeys(ids)]


def decide(setup: Setup, approved: Sequence[Row], declined: Sequence[Row], by: str) -> None:
    if approved or declined:
        with open_store(setup.store, create=True) as store, store.transaction():
            approval.decide(store, approved, by, approved=True)
            approval.decide(store, declined, by, approved=False)
