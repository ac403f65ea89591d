"""How a run ends for a person, and that every command it prints does what it says."""

import re
import shlex
from dataclasses import replace

import pytest

from regraft.engine.edits import examples
from regraft.engine.run import Run
from regraft.engine.search import archive
from regraft.store.store import open_store
from tests.support import pages
from tests.support.command import answer, fenced, is_proposal, refusal, regraft, shouting_toml
from tests.support.scripted import Answer, ScriptedModel

pytestmark = pytest.mark.slow

EVOLVE = ("evolve", "--allow-source-access")
NEW = "Repeat the word in capitals.\n"


def knows(before, after, new=NEW):
    """Each says by a case's number whether that prompt gets it right."""

    def reply(request):
        if is_proposal(request):
            return fenced(new, "markdown")
        prompt, asked = (request["messages"][at]["content"] for at in (0, -1))
        right = (after if prompt == new.strip() else before)(int(asked.split()[-1]))
        return Answer(asked.upper() if right else asked, usage=(len(prompt) // 4, 5))

    return reply


MODEST = knows(lambda n: n % 10 < 5, lambda n: 0 < n % 10 < 8)


def printed(shown):
    return [shlex.split(line) for line in re.findall(r"^ +regraft (.*)", shown.stdout, re.M)]


def add_cases(folder, count):
    with (folder / "cases.csv").open("a") as cases:
        cases.writelines(f"\r\nnew word {n};NEW WORD {n};" for n in range(count))


def test_a_likely_version_is_promoted_and_installed_by_the_one_command(tmp_path):
    here = {"cwd": tmp_path}
    with ScriptedModel(MODEST) as model:
        shouting_toml(tmp_path, model.url, cases=60)
        shown = regraft(*EVOLVE, "--auto-promote", **here)
        assert "Plan: find the best candidate" in shown.stderr and "held_out_share" in shown.stderr
        assert re.search(r"The baseline scores \d+%", shown.stderr)
        assert re.search(r"Recommended, .*\d+% likely", shown.stdout)
        assert "6 development cases got worse" in shown.stdout
        assert "Likely, but not proven" in pages.text_of(pages.report(tmp_path / ".regraft"))
        accept, *others = printed(shown)
        assert answer("status", **here)["evidence"] is None
        assert "--accept likely" in refusal("install", accept[1], ".", **here)
        assert accept[:4] == printed(regraft("status", **here))[0][:4]

        again = answer(*EVOLVE, **here)
        assert again["recommended"]["version"].startswith(accept[1]), "a second run keeps to it"
        assert (again["outcome"], again["evidence"]) == ("inconclusive", None)
        assert (again["baseline_score"], again["candidates"][0]["score"]) == (0.5, 0.7)
        for command in (*others, accept):
            regraft(*command, **here)
    assert (tmp_path / "prompt.md").read_text() == NEW
    assert answer("status", **here)["evidence"] == "likely"
    assert answer("verify", **here)["ok"]
    regraft("rollback", **here)
    assert (tmp_path / "prompt.md").read_text() == "Repeat the word.\n"


def test_a_campaign_keeps_the_seal_and_leaves_a_likely_version_to_a_person(tmp_path):
    with ScriptedModel(knows(lambda n: n % 10 < 5, lambda n: n % 10 < 7)) as model:
        shouting_toml(tmp_path, model.url, cases=40)
        shown = regraft(*EVOLVE, "--watch", "--auto-promote", cwd=tmp_path)
        assert "also learn from" not in shown.stderr and "now uses" not in shown.stderr
        assert answer("status", cwd=tmp_path)["evidence"] is None
        regraft(*printed(shown)[-1], cwd=tmp_path)
    assert (tmp_path / "prompt.md").read_text() == NEW


def test_the_ways_on_from_too_little_evidence_work(tmp_path):
    slight = knows(lambda n: n % 10 < 5, lambda n: 1 < n % 10 < 8)
    with ScriptedModel(slight) as model:
        shouting_toml(tmp_path, model.url)
        lanes = ["development"] * 10 + ["held-out"] * 30
        rows = [f"word {n};WORD {n};{lane}" for n, lane in enumerate(lanes)]
        (tmp_path / "cases.csv").write_text("\r\n".join(["Text;Label;lane", *rows]))
        shown = regraft(*EVOLVE, cwd=tmp_path)
        assert "Keep what you have" in shown.stdout
        assert "overrides" in refusal(
            "promote", printed(shown)[-2][1], "--accept", "likely", cwd=tmp_path
        )
        search, prove, *looks = printed(shown)
        for command in (*looks, search):
            regraft(*command, cwd=tmp_path)
        add_cases(tmp_path, int(re.search(r"\((\d+) rows", shown.stdout)[1]))
        assert answer(*prove, cwd=tmp_path)["evidence"] == "proven"


def test_the_way_on_from_a_lost_case_works(tmp_path):
    with ScriptedModel(MODEST) as model:
        config = shouting_toml(tmp_path, model.url, "[policy]\nkeep_solved = true", cases=60)
        shown = regraft(*EVOLVE, cwd=tmp_path)
        assert "keep_solved = false" in shown.stdout
        config.write_text(config.read_text().replace("true", "false"))
        assert answer(*printed(shown)[0], cwd=tmp_path)["recommended"]


def test_a_saving_is_told_of_and_can_be_made_the_goal(tmp_path):
    with ScriptedModel(knows(lambda n: n % 5, lambda n: n % 5)) as model:
        shouting_toml(tmp_path, model.url)
        (tmp_path / "prompt.md").write_text("Repeat the word, and take care. " * 100)
        shown = regraft(*EVOLVE, cwd=tmp_path)
        assert "from 804 to 12 tokens a trial" in shown.stdout
        shown = regraft(*printed(shown)[0], cwd=tmp_path)
        assert "likely, for fewer tokens at a score within 5 points" in shown.stdout
        regraft(*printed(shown)[0], cwd=tmp_path)
    assert (tmp_path / "prompt.md").read_text() == NEW.strip()
    assert "fewer tokens" in regraft("status", cwd=tmp_path).stdout


def test_a_model_reads_what_did_not_fit_and_nothing_else(tmp_path):
    def reply(request):
        if not is_proposal(request):
            return "start " + "x" * 30_000 + " the middle " + "y" * 30_000
        if len(request["messages"]) == 2:
            return "READ: Case 1\nREAD: case 99\nREAD: cases.csv"
        return fenced(NEW, "markdown")

    with ScriptedModel(reply) as model:
        shouting_toml(tmp_path, model.url, "[search]\nmax_candidates = 1")
        assert answer(*EVOLVE, cwd=tmp_path)["search"]["tried"] == 1
    _, question, _, read = (
        m["content"] for m in [*filter(is_proposal, model.requests)][1]["messages"]
    )
    assert "READ: name" in question and "the middle" not in question
    assert "the middle" in read and read.count("nothing more of that name") == 2


def test_a_request_shrinks_until_it_fits_the_model(tmp_path):
    def reply(request):
        if not is_proposal(request):
            return "x" * 20_000
        if len(request["messages"][1]["content"]) > 8000:
            return Answer("This model's maximum context length is 2000 tokens", status=400)
        return fenced(f"Try {len(model.requests)}.\n", "markdown")

    with ScriptedModel(reply) as model:
        shouting_toml(tmp_path, model.url, "[search]\nmax_candidates = 2")
        assert answer(*EVOLVE, cwd=tmp_path)["search"]["refusals"] == []
    assert len([*filter(is_proposal, model.requests)]) == 4, "the size that fits is remembered"


def test_a_larger_budget_gets_a_likely_version_its_proof(tmp_path):
    with ScriptedModel(knows(lambda n: n % 10 < 5, lambda n: n % 10 < 7)) as model:
        config = shouting_toml(tmp_path, model.url, "[budget]\ntrials = 50", cases=300)
        config.write_text(config.read_text().replace("[model]", "held_out_share = 0.6\n[model]"))
        assert answer(*EVOLVE, cwd=tmp_path)["recommended"]["evidence"] == "likely"
        config.write_text(config.read_text().replace("= 50", "= 3000"))
        assert answer(*EVOLVE, cwd=tmp_path)["recommended"]["evidence"] == "proven"


def test_examples_of_an_earlier_run_count_as_seen(tmp_path):
    with ScriptedModel(MODEST) as model:
        extra = '[search]\nproposers = ["examples"]\nmax_candidates = 2'
        shouting_toml(tmp_path, model.url, extra, cases=100)
        run = answer("evolve", cwd=tmp_path)
    with open_store(tmp_path / ".regraft") as store:
        cases = Run.load(store, run["run"]).cases
        versions = (store.versions.get(one["version"]) for one in run["candidates"])
        held = set().union(*(examples.demonstrated(one.files, cases) for one in versions))
        later = replace(Run.load(store, run["run"]), id="run-2")
        assert len(held) >= 8 and held <= archive.seen_cases(store, later, ())
