import re
import subprocess
import sys

import pytest

from regraft.agent import config
from regraft.targets.config.load import load
from tests.support.command import (
    FAULTY,
    answer,
    fenced,
    is_proposal,
    refusal,
    regraft,
    shouter,
    shouting_toml,
)
from tests.support.scripted import ScriptedModel


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "regraft", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "evolve" in done.stdout
    assert not re.search(r"\| +(openai|anthropic|numpy|scipy|pydantic|sqlite3)$", done.stderr, re.M)


@pytest.mark.parametrize("words", [("nonsense",), ("evolve", "--seed", "x"), ("promote",)])
def test_a_wrong_command_line_is_the_users_input(words):
    assert "--help" in refusal(*words)


def test_reading_commands_make_no_store(tmp_path):
    assert "no store" in refusal("status", cwd=tmp_path)
    assert "regraft init" in refusal("evolve", cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_init_writes_a_project_that_runs_and_replaces_nothing(tmp_path):
    with ScriptedModel(lambda r: fenced("Be brief.\n") if is_proposal(r) else "billing") as model:
        regraft("init", "--model", "m", "--base-url", model.url, cwd=tmp_path)
        assert "--allow-source-access" in refusal("evolve", cwd=tmp_path)
        assert answer("evolve", "--allow-source-access", cwd=tmp_path)["outcome"] == "rejected"
    assert "exists already" in refusal("init", cwd=tmp_path)


def test_init_finds_the_cases_beside_a_program(tmp_path):
    (tmp_path / "double.sh").write_text(FAULTY)
    (tmp_path / "My Cases.CSV").write_text(
        "Input,Answer\n" + "".join(f"{n},{2 * n}\n" for n in range(30))
    )
    assert answer("init", "--command", "sh double.sh", cwd=tmp_path)["samples"] == []
    expected = answer("evolve", "--dry-run", cwd=tmp_path)
    assert expected["development"] + expected["held_out"] == 30


def test_doctor_names_what_is_missing():
    checks = {check["name"]: check for check in answer("doctor")["checks"]}
    assert checks["landlock sandbox"]["works"] or checks["bubblewrap sandbox"]["works"]
    assert not checks["openai models"]["works"]
    assert "OPENAI_API_KEY" in checks["openai models"]["detail"]


@pytest.mark.slow
def test_the_demos_audit_shares_no_case_with_its_run(tmp_path):
    def script(request):
        return "weather" if len(request["messages"]) > 10 else "Hello!"

    with ScriptedModel(script) as model:
        run = answer("demo", "--model", "m", "--base-url", model.url, cwd=tmp_path)
    assert run["audit"]["familiar"] == 0
    assert run["audit"]["lanes"][0]["candidate"] == pytest.approx(1 / 7)
    assert run["replies"] == {
        "before": {"right": 0, "wrong": 0, "other": 49},
        "after": {"right": 7, "wrong": 42, "other": 0},
    }


@pytest.mark.real_model
@pytest.mark.timeout(1500)
def test_the_routing_demo_gains_on_the_real_model(tmp_path):
    run = answer("demo", cwd=tmp_path)
    assert (run["outcome"], run["evidence"], run["model"]) == (
        "promoted",
        "proven",
        "embedded:360m",
    )
    before, after = (run["replies"][side]["right"] for side in ("before", "after"))
    assert 10 < before < after - 10


@pytest.mark.real_model
@pytest.mark.timeout(1500)
def test_the_repair_demo_reaches_the_real_model_and_the_sandbox(tmp_path):
    """Whether a sampled repair is right varies with the processor, so that is not asserted."""
    run = answer("demo", "repair", cwd=tmp_path)
    assert run["spend"]["tokens"] > 300
    assert run["trials"] >= 32
    assert run["outcome"] != "budget_exhausted"
    regraft("verify", "--store", run["store"])


def test_init_asks_for_columns_that_it_cannot_tell(tmp_path):
    (tmp_path / "t.csv").write_text(
        "Ticket,Team,Desk\n" + "".join(f"t{n},a,b\n" for n in range(30))
    )
    assert "--input-column" in refusal("init", cwd=tmp_path)
    columns = ("--input-column", "Ticket", "--expected-column", "Team")
    regraft("init", *columns, "--model", "openai:gpt-5-mini", cwd=tmp_path)
    assert "OPENAI_API_KEY" in regraft("evolve", "--dry-run", cwd=tmp_path).stderr


@pytest.mark.parametrize(("second", "ignored"), [("BILLING", True), ("sales", False)])
def test_init_ignores_letter_case_where_the_answers_do(tmp_path, second, ignored):
    (tmp_path / "cases.csv").write_text(
        f"input,expected\na,Billing\nb,{second}\nc,Billing\nd,{second}\n"
    )
    assert ("in any case" in regraft("init", cwd=tmp_path).stdout) == ignored
    assert load(tmp_path).plan.grader.ignore_case == ignored


def test_init_says_when_it_found_no_answers(tmp_path):
    (tmp_path / "cases.csv").write_text("input,team\na,billing\n")
    assert "expected_column" in regraft("init", cwd=tmp_path).stderr


def test_a_run_that_fails_by_letter_case_alone_says_so(tmp_path):
    def model(request):
        return fenced("Be brief.\n") if is_proposal(request) else request["messages"][-1]["content"]

    with ScriptedModel(model) as scripted:
        shouting_toml(tmp_path, scripted.url, "[search]\nmax_candidates = 1", cases=16)
        (warning,) = answer("evolve", "--allow-source-access", cwd=tmp_path)["warnings"]
    assert "by letter case alone" in warning


def test_doctor_reads_the_agents_settings():
    config.path().write_text('[modell]\nname = "m"\n')
    checks = {check["name"]: check for check in answer("doctor")["checks"]}
    assert not checks["agent.toml"]["works"]
    assert "did you mean model?" in checks["agent.toml"]["detail"]


def test_a_word_too_many_is_named():
    assert "does not take 739c" in refusal("undo", "739c")


def test_a_development_case_stays_one_when_it_is_retyped(tmp_path):
    with ScriptedModel(shouter) as model:
        shouting_toml(tmp_path, model.url, "[search]\nmax_candidates = 1")
        answer("evolve", "--allow-source-access", cwd=tmp_path)
    cases = tmp_path / "cases.csv"
    seen = sum(c["lane"] == "development" for c in answer("cases", cases)["cases"])
    cases.write_text(cases.read_text().replace("sealed word ", "Séaled-word, "))
    anew = sum(c["lane"] == "development" for c in answer("cases", cases)["cases"])
    assert answer("evolve", "--dry-run", cwd=tmp_path)["development"] == seen != anew
