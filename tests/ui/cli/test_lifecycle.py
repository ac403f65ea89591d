"""From evolve to rollback, through the real command, sandbox and a scripted model."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from regraft.engine.proposers.proposal import scope_of
from regraft.targets.config.load import load
from regraft.targets.config.overrides import Overrides
from tests.support.command import (
    FAULTY,
    FIXED,
    answer,
    doubling_json,
    doubling_toml,
    edited_copy,
    failed_gates,
    fenced,
    is_proposal,
    refusal,
    regraft,
    shouter,
    shouting_toml,
)
from tests.support.parts import need
from tests.support.scripted import Answer, ScriptedModel

REFERENCE = Path(__file__).parents[4] / "shared" / "reference" / "0-improvement-plane.txt"
TEN_GATES = {
    *("identity", "artifact", "execution", "evaluator", "evidence", "sample_size"),
    *("development_lift", "held_out_lift", "precision", "cost"),
}


def evolve(config, model, *flags, name="scripted", **options):
    words = ("evolve", config, "--allow-source-access", "--model", name, "--base-url", model.url)
    return answer(*words, *flags, **options)


def test_a_repair_is_approved_run_installed_and_undone(tmp_path):
    config = doubling_json(tmp_path, prices={"input": 3.0, "output": 15.0})
    store = ("--store", tmp_path / "store")
    with ScriptedModel([fenced(FIXED, "sh")]) as model:
        run = evolve(config, model)
    assert (run["outcome"], run["evidence"]) == ("awaiting_approval", "measured")
    assert TEN_GATES | {"retention", "stability"} == {gate["name"] for gate in run["gates"]}
    assert len(model.requests) == 1, "a candidate that solves everything ends the search"
    assert not re.search("701[34]|1402[68]|-[34]\\b", json.dumps(model.requests))
    baseline, candidate = run["active"], run["candidate"]

    status = answer("status", *store)
    assert (status["active"], status["awaiting_approval"]) == (baseline, [candidate])
    assert status["spend"]["model_usd"] == pytest.approx((100 * 3 + 20 * 15) / 1e6)
    assert status["spend"]["compute_usd"] > 0
    before = ("exec", config, "--run-id", "before", "--input")
    assert answer(*before, "50")["output"] == 0
    assert "comes first" in refusal("install", candidate, tmp_path / "worker", *store)

    assert answer("promote", candidate[:8], *store)["active"] == candidate
    after = ("exec", config, "--run-id", "after", "--input", "50")
    assert answer(*after) == {
        "version": candidate,
        "output": 100,
        "matched": None,
        "rolled_back": False,
    }
    assert answer(*before, "50")["version"] == baseline
    assert "another input" in refusal(*before, "51")

    script = tmp_path / "worker" / "double.sh"
    regraft("install", candidate, tmp_path / "worker", *store)
    assert script.read_text() == FIXED
    assert "not active" in refusal("rollback", baseline, *store)
    assert answer("rollback", candidate, *store)["active"] == baseline
    assert script.read_text() == FAULTY
    assert answer(*after)["output"] == 100, "running work keeps its version"
    assert "first version" in refusal("rollback", *store)

    assert answer("verify", *store) == {"ok": True, "problems": []}
    log = regraft("log", *store).stdout
    assert re.search("adopted.*proposed.*verdict.*promoted.*rolled_back", log, re.S)
    patch = regraft("diff", candidate, *store).stdout
    assert "evidence: measured" in patch
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=script.parent, check=True)
    assert script.read_text() == FIXED


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference is not beside this checkout")
@pytest.mark.slow
def test_the_published_example_runs_without_its_image(tmp_path):
    need(shutil.which("node"), "node")
    text = REFERENCE.read_text()
    checker = re.search(r"const \{ readFileSync.*?\}\)\);\n", text, re.S)[0]
    settings = re.search(r'\{\n  "schemaVersion": 1,.*?\n\}\n', text, re.S)[0]
    (tmp_path / "worker" / "src").mkdir(parents=True)
    (tmp_path / "worker" / "src" / "checker.cjs").write_text(checker)
    config = tmp_path / "evolution.json"
    config.write_text(re.sub(' *"image".*\n', "", settings))
    store = ("--store", tmp_path / ".evolution-store")
    with ScriptedModel([fenced(re.sub(".*% 3.*\n", "", checker), "js")]) as model:
        run = evolve(config, model, "--no-auto-promote", name="gpt-4o-mini")
    assert run["outcome"] == "awaiting_approval"
    assert answer("promote", run["candidate"], *store)["active"] == run["candidate"]
    done = answer("exec", config, "--run-id", "a", "--input", '{"n":12}')
    assert done["output"] == {"classification": "even"}
    assert answer("rollback", *store)["active"] == run["baseline"]
    regraft("verify", *store)


def test_a_prompt_is_proven_and_the_ending_says_what_to_do(tmp_path):
    with ScriptedModel(shouter) as model:
        shouting_toml(tmp_path, model.url)
        shown = regraft("evolve", "--allow-source-access", cwd=tmp_path)
        assert "smallest gain" in shown.stderr
        for part in ("+Repeat the word in capitals.", "held-out", "held_out_gain", "$0.0000"):
            assert part in shown.stdout
        typed = re.search(r"regraft (promote .*)", shown.stdout)[1]
        regraft(*typed.split(), cwd=tmp_path)
    assert (tmp_path / "prompt.md").read_text() == "Repeat the word in capitals.\n"
    status = answer("status", cwd=tmp_path)
    assert (status["evidence"], status["spend"]["model_usd"]) == ("proven", 0)
    assert status["error_budget"] == {"whole": 0.05, "left": 0.025, "next_test": 0.0125}
    cases = answer("cases", tmp_path / "cases.csv")["cases"]
    told = json.dumps(list(filter(is_proposal, model.requests)))
    seen = {case["lane"] for case in cases if re.search(rf"{case['input']}\b", told)}
    assert seen == {"development"}


@pytest.mark.parametrize("as_turns", [False, True])
@pytest.mark.slow
def test_examples_come_from_development_and_stop_counting(tmp_path, as_turns):
    with ScriptedModel(shouter) as model:
        extra = '[search]\nproposers = ["examples"]\nexamples = 3\nmax_candidates = 1'
        extra += '\n[policy]\nname = "thresholds"'
        config = shouting_toml(tmp_path, model.url, extra)
        if as_turns:
            (tmp_path / "examples.jsonl").touch()
            config.write_text(
                config.read_text().replace("[cases]", 'examples = "examples.jsonl"\n[cases]')
            )
        run = answer("evolve", config)
    assert (run["outcome"], run["warnings"]) == ("awaiting_approval", [])
    cases = answer("cases", tmp_path / "cases.csv")["cases"]
    development = [case["expected"] for case in cases if case["lane"] == "development"]
    shown = re.findall(r"SEALED WORD \d+", answer("diff", cwd=tmp_path)["diff"])
    assert len(shown) == 3
    assert set(shown) < set(development)
    assert run["lanes"][0]["cases"] == len(development) - 3
    assert max(len(request["messages"]) for request in model.requests) == (8 if as_turns else 2)


@pytest.mark.parametrize(
    ("script", "gates"),
    [
        (
            "read n\ncase $n in 11|12) echo $((n * 2));; 70*) echo 0;; *) echo $((n * 2));; esac\n",
            ["held_out_lift"],
        ),
        (
            'read n\nif [ "$n" -lt 0 ]; then echo 1; else echo $((n * 2)); fi\n',
            ["precision", "retention"],
        ),
        ('read n\nif [ "$n" -eq 2 ]; then echo 1; else echo $((n * 2)); fi\n', ["retention"]),
    ],
)
def test_approval_never_overrides_a_gate(tmp_path, script, gates):
    config = doubling_json(tmp_path)
    run = answer("evolve", config, "--candidate", edited_copy(tmp_path, script), "--auto-promote")
    assert (run["outcome"], failed_gates(run), run["evidence"]) == ("rejected", gates, None)
    assert "n2" not in json.dumps(run["gates"]), "a sealed case is never named"
    assert "never overrides" in refusal("promote", run["candidate"], "--store", tmp_path / "store")


def test_a_failed_canary_leaves_the_baseline_active(tmp_path):
    broken = []
    with ScriptedModel(lambda request: "no" if broken else shouter(request)) as model:
        shouting_toml(tmp_path, model.url, '[policy]\nname = "thresholds"\nrepeats = 2')
        run = answer("evolve", "--allow-source-access", cwd=tmp_path)
        broken.append(True)
        tried = answer("promote", run["candidate"], cwd=tmp_path)
        assert (tried["promoted"], tried["active"]) == (False, run["baseline"])
        broken.clear()
        assert "failed a canary" in refusal("promote", run["candidate"], cwd=tmp_path)


@pytest.mark.slow
def test_exec_rolls_back_a_version_that_fails_a_known_case(tmp_path):
    config = doubling_json(tmp_path)
    almost = 'read n\nif [ "$n" -eq 7014 ]; then echo 0; else echo $((n * 2)); fi\n'
    run = answer("evolve", config, "--candidate", edited_copy(tmp_path, almost), "--auto-promote")
    assert run["outcome"] == "promoted"
    assert "outside regraft" in run["disclosed"]
    assert not answer("exec", config, "--run-id", "a", "--input", "11")["rolled_back"]
    assert answer("exec", config, "--run-id", "b", "--input", "7014")["rolled_back"]
    assert answer("status", "--store", tmp_path / "store")["active"] == run["baseline"]
    # Its own result was shown, so the case has left the held-out lane.
    assert "2 held-out" in refusal("evolve", config, "--candidate", tmp_path / "edited")


@pytest.mark.slow
def test_a_store_reused_for_a_new_source_forgets_the_old_winner(tmp_path):
    config = doubling_toml(tmp_path)
    first = answer("evolve", config, "--candidate", edited_copy(tmp_path, FIXED), "--auto-promote")
    assert (first["outcome"], first["evidence"]) == ("promoted", "proven")
    again = answer("evolve", config, "--candidate", tmp_path / "edited")
    assert (again["baseline"], again["candidate"], again["trials"]) == (first["active"], None, 0)
    (tmp_path / "worker" / "double.sh").write_text("echo 5\n")
    other = regraft(
        "evolve", config, "--candidate", edited_copy(tmp_path, "echo 6\n", "b"), "--json"
    )
    assert "source has changed" in other.stderr
    assert json.loads(other.stdout)["active"] not in (first["active"], first["baseline"])
    assert answer("rollback", cwd=tmp_path)["active"] == first["active"]


@pytest.mark.slow
def test_too_few_cases_still_lead_somewhere(tmp_path):
    settings = "[policy]\nkeep_solved = true"
    doubling_toml(tmp_path, settings, held_out=4)
    shown = regraft("evolve", "--candidate", edited_copy(tmp_path, FIXED), cwd=tmp_path)
    assert "No proof can be had" in shown.stderr
    typed = re.search(r"regraft (promote .*)", shown.stdout)[1]
    assert answer(*typed.split(), cwd=tmp_path)["evidence"] == "likely"
    assert (tmp_path / "worker/double.sh").read_text() == FIXED


def test_a_regression_suite_must_still_hold(tmp_path):
    config = doubling_toml(tmp_path, 'regression = ["suite.csv"]\n[policy]\nkeep_solved = false')
    (tmp_path / "suite.csv").write_text("input,expected\n5,10\n6,12\n")
    script = 'read n\nif [ "$n" -eq 5 ]; then echo 0; else echo $((n * 2)); fi\n'
    run = answer("evolve", config, "--candidate", edited_copy(tmp_path, script))
    assert (run["outcome"], failed_gates(run)) == ("rejected", ["guards", "precision"])


@pytest.mark.slow
def test_imported_results_promote_only_the_versions_they_name(tmp_path):
    config = doubling_toml(tmp_path, '[measurement]\nmode = "required"')
    judge = ("evolve", config, "--policy", "benchmark", "--candidate", edited_copy(tmp_path, FIXED))
    asked = answer(*judge)
    assert (asked["outcome"], asked["gates"]) == ("inconclusive", [])
    for name, solved in (("baseline", 10), ("candidate", 35)):
        rows = [
            {
                "id": n,
                "repeat": r,
                "score": int(n < solved),
                "cost": 1,
                "latency": 1,
                "safety_failures": 0,
            }
            for n in range(40)
            for r in range(3)
        ]
        text = json.dumps([row | {"version": asked[name]} for row in rows])
        (tmp_path / f"{name}.json").write_text(text)
    files = (tmp_path / "baseline.json", tmp_path / "candidate.json")
    swapped = regraft(*judge, "--results", *files[::-1], "--json")
    assert "identity" in failed_gates(json.loads(swapped.stdout))
    assert "does not apply to imported results" in swapped.stderr
    run = answer(*judge, "--results", *files, "--auto-promote")
    assert (run["outcome"], run["evidence"]) == ("promoted", "measured")


@pytest.mark.slow
def test_a_winner_is_audited_on_other_cases_and_another_model(tmp_path):
    with ScriptedModel(shouter) as model, ScriptedModel(["mumble"]) as other:
        shouting_toml(tmp_path, model.url)
        answer("evolve", "--allow-source-access", "--auto-promote", cwd=tmp_path)
        rows = "".join(f"new {n},NEW {n}\n" for n in range(12))
        (tmp_path / "more.csv").write_text(f"input,expected\n{rows}")
        audit = ("audit", "--cases", "more.csv")
        found = answer(*audit, cwd=tmp_path)
        assert (found["estimate"]["effect"], found["familiar"]) == (1, 0)
        assert found["measurement"]["passed"]
        elsewhere = (*audit, "--model", "other", "--base-url", other.url)
        assert answer(*elsewhere, cwd=tmp_path)["estimate"]["effect"] == 0
        assert answer(*elsewhere, "--axis", "model", cwd=tmp_path)["estimate"]["effect"] == -1


@pytest.mark.slow
def test_two_proposers_are_compared_only_at_equal_chances(tmp_path):
    with ScriptedModel(shouter) as model:
        config = shouting_toml(tmp_path, model.url, "[search]\narchive = 0")
        plain = config.read_text()
        finalists = []
        for extra in (
            "",
            'proposers = ["examples"]',
            'proposers = ["examples"]\nmax_candidates = 1',
        ):
            config.write_text(plain + extra)
            finalists.append(answer("evolve", config, "--allow-source-access")["candidate"])
        fair, unfair = (
            answer(
                "audit", config, "--axis", "proposer", "--version", one, "--against", finalists[0]
            )
            for one in finalists[1:]
        )
    assert "the proposer alone gives" in fair["measurement"]["reason"]
    assert "max_candidates" in unfair["measurement"]["reason"]


@pytest.mark.parametrize(
    ("mode", "outcome"), [("advisory", "awaiting_approval"), ("required", "inconclusive")]
)
@pytest.mark.slow
def test_only_a_required_measurement_is_a_gate(tmp_path, mode, outcome):
    config = doubling_toml(tmp_path, f'[measurement]\nmode = "{mode}"\nminimum_effect = 0.9')
    run = answer("evolve", config, "--candidate", edited_copy(tmp_path, FIXED))
    assert (run["outcome"], run["measurement"]["passed"]) == (outcome, False)
    low = 100 * run["estimate"]["interval"][0]
    assert f"at least {low:+.1f} points, with 95% confidence" in run["measurement"]["reason"]


def test_a_kind_other_than_source_changes_only_its_data_files(tmp_path):
    paths = {"sourcePaths": ["double.sh", "data"], "kind": "router"}
    config = doubling_json(tmp_path, **paths, editablePaths=["data"])
    (tmp_path / "worker" / "data").mkdir()
    for name in ("routes.json", "package.json", "hook.sh"):
        (tmp_path / "worker" / "data" / name).write_text("{}")
    project = load(config, Overrides())
    scope = scope_of(project.plan, project.files)
    assert list(filter(scope.is_editable, project.files)) == ["data/routes.json"]
    shutil.copytree(tmp_path / "worker", tmp_path / "mine", ignore=lambda *_: ["notes.txt"])
    (tmp_path / "mine" / "data" / "new.sh").write_text("true")
    run = answer("evolve", config, "--candidate", tmp_path / "mine")
    assert "data/new.sh may not change: this kind allows only .json" in run["reason"]
    config.write_text(config.read_text().replace('["data"]', '["double.sh"]'))
    assert "set kind to source" in refusal("evolve", config, "--candidate", tmp_path / "mine")


@pytest.mark.parametrize("flags", [(), ("--allow-host-proposer",)])
@pytest.mark.slow
def test_an_outside_agent_can_propose(tmp_path, flags):
    agent = (
        f"grep -q 'Expected: 22' REGRAFT_TASK.md && printf '%s' '{FIXED}' >double.sh; echo Doubled."
    )
    search = f'[search]\nproposers = ["command"]\ncommand = {json.dumps(["sh", "-c", agent])}'
    run = answer("evolve", doubling_toml(tmp_path, search), "--allow-source-access", *flags)
    assert (run["outcome"], run["search"]["rationales"]) == ("awaiting_approval", ["Doubled."])
    assert (run["disclosed"] is not None) == bool(flags)


def test_an_agent_is_sandboxed_unless_the_command_line_says_otherwise(tmp_path):
    agent = ["sh", "-c", f"cat {tmp_path}/cases.csv >double.sh"]
    config = doubling_toml(
        tmp_path, f'[search]\nproposers = ["command"]\ncommand = {json.dumps(agent)}'
    )
    assert "--allow-host-proposer" in refusal("evolve", config, "--allow-source-access", code=2)


def test_a_bad_reply_gets_one_repair_and_costs_no_trial(tmp_path):
    config = doubling_json(tmp_path, maxIterations=4, maxOutputTokens=4000)
    replies = [
        Answer(fenced(FIXED), finish="length"),
        "I would rather not.",
        fenced(FAULTY),
        "FILE: notes.txt\n" + fenced("Other.\n"),
        Answer("", finish="content_filter"),
    ]
    with ScriptedModel(replies) as model:
        run = evolve(config, model)
    assert (run["outcome"], run["candidate"], len(model.requests)) == ("inconclusive", None, 5)
    assert run["trials"] == 6, "only the baseline, twice over three cases"
    for refused, why in zip(
        run["search"]["refusals"],
        ["no fenced block", "changes nothing", "not editable", "refused"],
        strict=True,
    ):
        assert why in refused


@pytest.mark.slow
def test_a_later_run_learns_from_an_earlier_one(tmp_path):
    config = doubling_json(tmp_path, maxIterations=1)
    with ScriptedModel([fenced("echo 22\n"), fenced("echo 22\n"), fenced(FIXED)]) as model:
        assert evolve(config, model)["outcome"] == "rejected"
        again = evolve(config, model)
    assert "+ echo 22" in model.requests[1]["messages"][1]["content"]
    assert (again["trials"], again["candidate"]) == (0, None)


def test_a_models_text_stays_text_in_the_terminal(tmp_path):
    reply = f"\x1b]0;title\x07[bold]why[/nope]\n```\n{FIXED}# \x1b[2J\n```"
    config = doubling_json(tmp_path)
    with ScriptedModel([reply]) as model:
        flags = ("--allow-source-access", "--model", "m", "--base-url", model.url)
        done = regraft("evolve", config, *flags)
    shown = done.stdout + done.stderr + regraft("log", "--store", tmp_path / "store").stdout
    assert "\x1b" not in shown
    assert r"\x1b]0;title\x07[bold]why[/nope]" in shown


@pytest.mark.slow
def test_a_candidate_that_awaits_approval_is_not_tested_again(tmp_path):
    with ScriptedModel(shouter) as model:
        shouting_toml(tmp_path, model.url)
        first, again = (answer("evolve", "--allow-source-access", cwd=tmp_path) for _ in range(2))
        assert (again["candidate"], again["outcome"]) == (first["candidate"], "awaiting_approval")
        assert answer("status", cwd=tmp_path)["error_budget"]["left"] == 0.025
        assert answer("promote", again["candidate"], cwd=tmp_path)["promoted"]


def test_a_program_that_always_crashes_says_why_and_spends_no_error_budget(tmp_path):
    doubling_toml(tmp_path)
    (tmp_path / "worker" / "double.sh").write_text("echo hello\n")
    assert "in a copy" in refusal("evolve", "--candidate", "worker", cwd=tmp_path)
    shown = regraft("evolve", "--candidate", edited_copy(tmp_path, "no_such_tool\n"), cwd=tmp_path)
    assert "not exactly one JSON value" in shown.stderr
    assert "no_such_tool: not found" in shown.stdout
    assert answer("status", cwd=tmp_path)["error_budget"]["left"] == 0.05


@pytest.mark.slow
def test_the_next_command_keeps_the_flags_that_it_needs(tmp_path):
    doubling_toml(tmp_path, "[search]\nmax_candidates = 1")
    with ScriptedModel([fenced("echo 0\n"), fenced(FIXED)]) as model:
        flags = ("--allow-source-access", "--model", "m", "--base-url", model.url)
        typed = re.search(r"regraft (evolve .*)", regraft("evolve", *flags, cwd=tmp_path).stdout)[1]
        assert answer(*typed.split(), cwd=tmp_path)["outcome"] == "awaiting_approval"
