"""What `eval`, `status` and `install` say is true, and agrees with the other commands."""

import re

import pytest

from tests.support.command import (
    FIXED,
    answer,
    doubling_toml,
    edited_copy,
    regraft,
    shouter,
    shouting_toml,
)
from tests.support.releases import is_fixed, printed
from tests.support.scripted import ScriptedModel


def said(*words, cwd):
    return " ".join(regraft(*words, cwd=cwd).stdout.split())


def test_eval_counts_sealed_cases_as_evolve_does_and_its_next_step_runs(tmp_path):
    with ScriptedModel(shouter) as model:
        shouting_toml(tmp_path, model.url, "[search]\nmax_candidates = 1")
        rows = ["a,A,development", "b,B,development", "go on,GO ON,held-out", "c,C,held-out"]
        rows += ["Go on!,GO ON!,held-out", "1,1,negative-control"]
        (tmp_path / "cases.csv").write_text("\n".join(["input,expected,lane", *rows]))
        shown = regraft("eval", cwd=tmp_path).stdout
        counts = (
            "4 more stay sealed, to test a change on: 2 held-out, and 1 negative control, and 1"
        )
        assert counts in " ".join(shown.split())
        (step,) = printed(shown, "evolve")
        done = regraft(*step, cwd=tmp_path)
    assert re.search(r"\b2\s+held-out", done.stderr)


@pytest.mark.slow
def test_the_two_ways_back_do_what_they_say_and_no_budget_outlives_its_cases(tmp_path):
    doubling_toml(tmp_path)
    result = answer("evolve", "--candidate", edited_copy(tmp_path, FIXED), cwd=tmp_path)
    shown = regraft("promote", result["candidate"], "--install", "worker", cwd=tmp_path).stdout
    assert "only that file back, and leave the version active: regraft restore" in shown
    assert "retires the version and undoes the install: regraft rollback" in shown
    regraft(*printed(shown, "restore")[0], cwd=tmp_path)
    status = said("status", cwd=tmp_path)
    assert f"active {result['candidate'][:12]}" in status and not is_fixed(tmp_path / "worker")
    assert "the next test takes" in status
    regraft("report", "--held-out", cwd=tmp_path)
    status = said("status", cwd=tmp_path)
    assert "held-out cases none left" in status and "error budget" not in status
