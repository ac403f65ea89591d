"""Adds what a model draws from documents to a project's mined cases, under its budget."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from regraft.config import plan
from regraft.config.setup import Setup
from regraft.errors import InputError
from regraft.kinds.callback import CallbackTarget
from regraft.learn import mined_file
from regraft.learn.documents import Drafted, draft_cases
from regraft.models.gateway import Gateway
from regraft.progress import Progress
from regraft.store import budgets
from regraft.store.ledger import DAY, Spend
from regraft.store.store import open_store
from regraft.trials.run import caps, check_models


@dataclass(frozen=True)
class Ingested:
    drafted: Drafted
    added: list[dict[str, str]]
    # Each with the answer that the mined file gives to the same input, and keeps.
    contradicting: list[tuple[dict[str, str], object]]
    spend: Spend


def ingest(setup: Setup, folder: Path, progress: Progress) -> Ingested:
    if setup.model is None:
        raise InputError("no model is named to read the documents; give --model NAME")
    budget = setup.form.budget
    # As a run that only calls its proposer.
    reading = plan.Plan(
        objective="",
        editable=(".",),
        target=CallbackTarget(),
        grader=None,
        model=setup.model,
        budget=budget.of_a_run(),
    )
    check_models(reading, budget.day)
    mined_file.check_open(setup.mined)
    known = {row.cells.get("id"): row.cells.get("expected") for row in mined_file.read(setup.mined)}
    with open_store(setup.store, create=True) as store:
        budgets.limit(store, DAY, budget.day.caps())
        started = store.record.append("ingesting", str(folder))
        with (
            closing(budgets.account(store, f"ingest-{started.seq}", caps(reading))) as account,
            closing(Gateway(account, progress)) as gateway,
        ):
            drafted = draft_cases(folder, gateway, setup.model, progress, setup.unshared)
        store.seal()
        spend = account.spent()
    rows = drafted.rows
    others = [
        (r, known[r["id"]]) for r in rows if known.get(r["id"], r["expected"]) != r["expected"]
    ]
    return Ingested(drafted, mined_file.add(setup.mined, rows), others, spend)
