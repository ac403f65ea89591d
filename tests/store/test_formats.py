"""A store of each released format is kept here as SQL. Add to them; never regenerate one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import regraft
from regraft.engine.run import Run
from regraft.store.database import FORMAT
from regraft.store.store import open_store
from tests.support.command import answer


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_store_of_every_format_opens_whole_and_goes_on(tmp_path, number):
    with closing(sqlite3.connect(tmp_path / "regraft.db")) as db:
        db.executescript((Path(__file__).parent / "formats" / f"{number}.sql").read_text())
    store = ("--store", tmp_path)
    assert answer("verify", *store)["ok"]
    status = answer("status", *store)
    assert (status["evidence"], status["error_budget"]["left"]) == ("proven", 0.0125)
    assert "+b" in answer("diff", status["active"], *store)["diff"]
    with open_store(tmp_path) as opened:
        cases = Run.load(opened, "run-2").cases
    result = regraft.evolve(
        {"p": "b"}, cases, lambda files, _: files["p"] == "d", lambda *_: {"p": "d"}, store=tmp_path
    )
    assert (result.promoted, result.warnings) == (True, ())
    assert answer("status", *store)["error_budget"]["left"] == 0.00625
