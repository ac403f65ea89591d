import json
import subprocess
import time

import pytest

from regraft.errors import BudgetExhausted, DayExhausted
from regraft.store import budgets, ledger
from regraft.store.ledger import DAY, Spend
from regraft.store.store import open_store
from tests.support.command import (
    COMMAND,
    FIXED,
    answer,
    doubling_toml,
    edited_copy,
    shouter,
    shouting_toml,
)
from tests.support.scripted import Answer, ScriptedModel


@pytest.mark.slow
def test_eight_commands_racing_for_the_last_of_a_day_never_overspend_it(tmp_path):
    settings = "max_output_tokens = 30\nprices = {input = 1, output = 1}\n[budget]\ntrials = 1"
    with ScriptedModel(lambda request: Answer(shouter(request), delay=0.2)) as model:
        shouting_toml(tmp_path, model.url, f"{settings}\n[budget.day]\nmodel_usd = 0.0004")
        answer("evolve", "--allow-source-access", cwd=tmp_path)
        words = ("exec", "regraft.toml", "--json", "--input", '"new"', "--run-id")
        racers = [
            subprocess.Popen([*COMMAND, *words, str(n)], cwd=tmp_path, stdout=subprocess.PIPE)
            for n in range(8)
        ]
        results = [json.loads(racer.communicate()[0]) for racer in racers]
    refused = [result["error"] for result in results if "error" in result]
    # Three calls fit one after another, but only two reservations fit side by side.
    calls = len(model.requests)
    assert calls == 8 - len(refused)
    assert calls in (2, 3)
    assert all("the day's model_usd budget" in error for error in refused)
    assert answer("status", cwd=tmp_path)["today"]["spend"]["model_usd"] == pytest.approx(
        0.00012 * calls
    )


RACER = """
import sys
from pathlib import Path
from regraft.errors import DayExhausted
from regraft.store import budgets, ledger, store

with store.open_store(Path(sys.argv[1])) as opened:
    account, got = budgets.account(opened, sys.argv[2], {}), 0
    print(flush=True)
    input()
    try:
        while account.reserve(ledger.Spend(tokens=7), "call"):
            got += 7
    except DayExhausted:
        print(got)
"""


def test_reservations_at_one_instant_fill_the_day_exactly(tmp_path):
    with open_store(tmp_path, create=True) as store:
        budgets.limit(store, DAY, {"tokens": 14_003})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    racers = [
        subprocess.Popen([COMMAND[0], "-c", RACER, tmp_path, str(n)], **pipes) for n in range(8)
    ]
    assert all(racer.stdout.readline() for racer in racers)
    for racer in racers:
        racer.stdin.write(b"\n")
    assert sum(int(racer.communicate()[0]) for racer in racers) == 14_000


def test_a_call_across_midnight_is_settled_on_the_day_that_it_began(tmp_path, monkeypatch):
    with open_store(tmp_path, create=True) as store:
        budgets.limit(store, DAY, {"tokens": 10})
        account = budgets.account(store, "run", {})
        monkeypatch.setattr(ledger, "today", lambda: "2030-01-01")
        held = account.reserve(Spend(tokens=9), "call")
        with pytest.raises(DayExhausted, match="after midnight"):
            account.reserve(Spend(tokens=2), "call")
        monkeypatch.setattr(ledger, "today", lambda: "2030-01-02")
        account.settle(held, Spend(tokens=1))
        account.reserve(Spend(tokens=10), "call")
        days = [ledger.spent(store.db, DAY, f"2030-01-0{n}").tokens for n in (1, 2)]
    assert days == [1, 10]


def test_time_that_was_spent_stays_spent(tmp_path):
    with open_store(tmp_path, create=True) as store:
        first = budgets.account(store, "run", {"seconds": 0.05})
        time.sleep(0.06)
        first.close()
        with pytest.raises(BudgetExhausted, match="seconds"):
            budgets.account(store, "run", {"seconds": 0.05}).reserve(Spend(trials=1), "trial")
        budgets.account(store, "run", {"seconds": 600}).reserve(Spend(trials=1), "trial")


@pytest.mark.slow
def test_each_versions_build_is_charged_once(tmp_path):
    config = doubling_toml(tmp_path, "[budget]\ncompute_usd_per_second = 0.001")
    config.write_text(config.read_text().replace("[cases]", 'build = ["sleep", "0.5"]\n[cases]'))
    result = answer("evolve", "--candidate", edited_copy(tmp_path, FIXED), cwd=tmp_path)
    assert 2 * 0.0005 <= result["spend"]["compute_usd"] < result["trials"] * 0.0005


def test_a_cost_too_small_to_print_is_not_shown_as_zero():
    assert Spend(model_usd=2e-5, compute_usd=1e-6).describe().count("under $0.0001") == 2
    assert Spend(model_usd=1e-17).money() == "$0.0000"
