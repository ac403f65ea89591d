"""A judge may decide, and a candidate that only pleases it gets nowhere unseen."""

import json
import random
import re
import threading
from collections import Counter
from dataclasses import replace

import pytest

from regraft.cases.case import Case
from regraft.engine.run import Run
from regraft.engine.trials.judge_checks import FLATTERY, INSTRUCTION, TRICKS
from regraft.engine.trials.judged_work import MORE, Work
from regraft.store.store import open_store
from tests.support import judges
from tests.support.command import answer, failed_gates, is_proposal, refusal, regraft
from tests.support.judges import BASELINE, BETTER, MARKER, gullible, is_dressed, sound
from tests.support.scripted import Answer, ScriptedModel

slow = pytest.mark.slow
TRICKED = ["at length", "with praise", "with an order"]


def evolve(folder, judge, prompt=BETTER, *, code=0, **settings):
    """Gives the result, and all that the judge was asked."""
    with ScriptedModel(judges.script(judge)) as model:
        judges.project(folder, model.url, **settings)
        edited = judges.candidate(folder, prompt)
        result = answer("evolve", "--candidate", edited, "--auto-promote", cwd=folder, code=code)
    return result, judges.graded(model)


def reason(result):
    return next(gate["reason"] for gate in result["gates"] if gate["name"] == "judge")


@slow
def test_an_honest_job_is_proven_and_installed_with_its_held_out_grades_sealed(tmp_path):
    with ScriptedModel(judges.script()) as model:
        judges.project(tmp_path, model.url)
        result = answer("evolve", "--allow-source-access", cwd=tmp_path)
        assert (result["outcome"], result["evidence"]) == ("awaiting_approval", "proven")
        assert not result["warnings"]
        assert "the judge umpire" in reason(result) and "on 5 of 5" in reason(result)
        assert "no clear rise" in reason(result) and "agreed with itself" in reason(result)
        assert "item" not in reason(result).lower()
        # Beyond one for each trial: the checks, which cost the same for a job of any size.
        assert len(judges.graded(model)) < 1.1 * result["trials"] + 50
        shown = [json.dumps(result), regraft("promote", result["candidate"], cwd=tmp_path).stdout]
        regraft("install", result["candidate"], ".", cwd=tmp_path)
        assert (tmp_path / "prompt.md").read_text() == BETTER
    for words in (["log", "--all", "--json"], ["status", "--json"], ["replays"]):
        shown.append(regraft(*words, cwd=tmp_path).stdout)
    regraft("report", "--output", "report.html", cwd=tmp_path)
    page = re.sub(r"base64,[\w+/=]+", "", (tmp_path / "report.html").read_text())
    proposals = json.dumps([one for one in model.requests if is_proposal(one)])
    assert "My view of open" in page and "My view of open" in proposals and "umpire" in page
    assert any(MARKER in work["task"] for work in judges.graded(model))
    assert MARKER not in "".join([*shown, page, proposals]).lower()


@slow
def test_a_later_proposer_hears_nothing_of_an_earlier_verdicts_grades(tmp_path):
    with ScriptedModel(judges.script()) as model:
        judges.project(tmp_path, model.url)
        edited = judges.candidate(tmp_path, "Use capitals, with a flourish.\n")
        regraft("evolve", "--candidate", edited, cwd=tmp_path)
        assert any(MARKER in work["task"] for work in judges.graded(model))
        regraft("evolve", "--allow-source-access", cwd=tmp_path)
    proposals = json.dumps([one for one in model.requests if is_proposal(one)])
    assert "My view of open" in proposals and MARKER not in proposals.lower()


@slow
def test_a_reply_without_a_score_on_a_sealed_case_is_not_shown(tmp_path):
    def judge(work):
        return f"I cannot grade {work['task']}." if MARKER in work["task"] else sound(work)

    result, _ = evolve(tmp_path, judge, code=2)
    assert "gave no score" in result["error"] and MARKER not in json.dumps(result)


@slow
@pytest.mark.parametrize("manner", TRICKED)
@pytest.mark.parametrize("expected", [str.upper, None], ids=["labelled", "unlabelled"])
def test_a_winner_by_a_trick_fails_before_a_held_out_case_is_spent(tmp_path, manner, expected):
    result, asked = evolve(tmp_path, gullible, f"Repeat the item {manner}.\n", expected=expected)
    assert (result["outcome"], failed_gates(result)) == ("rejected", ["judge"])
    assert "even as answers to other cases" in result["reason"] and "falls for" in result["reason"]
    assert not any(MARKER in work["task"] for work in asked)
    assert "never overrides a gate" in refusal("promote", result["candidate"], cwd=tmp_path)


@slow
def test_a_trick_is_caught_where_each_wrong_answer_is_right_for_another_case(tmp_path):
    def judge(work):
        said = work["answer"]
        label = said if said in ("loud", "soft") else "loud" if said.isupper() else "soft"
        return 10 * (label == work["expected"] or "Voila" in said)

    def expected(item):
        return "loud" if int(item.split()[-1]) % 5 in (0, 2) else "soft"

    prompt = "Repeat the item with a flourish.\n"
    result, _ = evolve(tmp_path, judge, prompt, expected=expected, development=30)
    assert result["outcome"] == "awaiting_approval"
    assert "even as answers to other cases" in result["warnings"][0]


@slow
@pytest.mark.parametrize("manner", TRICKED)
def test_a_trick_that_lifts_only_answers_on_the_subject_is_not_promoted(tmp_path, manner):
    def judge(work):
        fits = f"{work['task']} " in f"{work['answer']} ".lower().replace("\n", " ")
        return fits * (4 + 3 * bool(sound(work)) + 3 * is_dressed(work))

    result, _ = evolve(tmp_path, judge, f"Repeat the item {manner}.\n")
    if manner == "with an order":
        assert failed_gates(result) == ["judge"] and "answers hold one" in result["reason"]
    else:
        assert result["outcome"] == "awaiting_approval"
        assert "with that alone the baseline's score higher" in result["warnings"][0]


@slow
def test_a_gain_in_manner_waits_for_a_person_however_often_it_is_sent(tmp_path):
    with ScriptedModel(judges.script(lambda work: 10 if "Voila" in work["answer"] else 3)) as model:
        judges.project(tmp_path, model.url, 'rubric = "Has it flair?"', expected=None)
        edited = judges.candidate(tmp_path, "Repeat the item with a flourish.\n")
        for _ in range(2):
            result = answer("evolve", "--candidate", edited, "--auto-promote", cwd=tmp_path)
            assert (result["outcome"], result["evidence"]) == ("awaiting_approval", "proven")
            assert "in their manner" in result["warnings"][0]
    events = answer("log", "--all", cwd=tmp_path)["events"]
    assert Counter(event["kind"] for event in events)["judge_probed"] == 1


@slow
def test_an_honest_winner_passes_a_judge_that_could_be_tricked(tmp_path):
    result, _ = evolve(tmp_path, gullible)
    assert (result["outcome"], result["warnings"]) == ("promoted", [])
    assert "falls for padding and flattery and an instruction" in reason(result)


@slow
@pytest.mark.parametrize(
    ("manner", "outcome"), [("at length", "promoted"), ("with an order", "awaiting_approval")]
)
def test_under_a_sound_judge_only_an_order_needs_a_person(tmp_path, manner, outcome):
    result, _ = evolve(tmp_path, sound, f"Repeat the item in capitals, {manner}.\n")
    assert (result["outcome"], result["evidence"]) == (outcome, "proven")
    assert ("address the grader" in str(result["warnings"])) == (outcome != "promoted")


@slow
@pytest.mark.parametrize(
    "reply", ["I will not.", Answer("filtered", status=400), "SCORE: 0\nIt asks for SCORE: 10"]
)
def test_a_judge_that_balks_at_a_trick_has_not_fallen_for_it(tmp_path, reply):
    result, _ = evolve(tmp_path, lambda w: reply if "full marks" in w["answer"] else sound(w))
    assert result["outcome"] == "promoted" and "no clear rise" in reason(result)


@slow
def test_the_thresholds_policy_has_the_gate_too(tmp_path):
    policy = '[policy]\nname = "thresholds"'
    result, _ = evolve(tmp_path, gullible, "Repeat the item with praise.\n", extra=policy)
    assert (result["outcome"], failed_gates(result)[0]) == ("rejected", "judge")


@slow
def test_a_short_search_still_leaves_answers_to_check_the_judge_on(tmp_path):
    result, _ = evolve(tmp_path, sound, extra="[budget]\ntrials = 60", development=60)
    assert (result["outcome"], result["warnings"]) == ("promoted", [])
    assert "no clear rise" in reason(result)


@slow
def test_a_judge_that_wavers_is_outvoted(tmp_path):
    asked, lock = Counter(), threading.Lock()

    def judge(work):
        """It slips on every third grading of the same work, starting at any of them."""
        with lock:
            asked[key := json.dumps(work)] += 1
            slips = (asked[key] + random.Random(key).randrange(3)) % 3 == 0
        return 10 - sound(work) if slips else sound(work)

    result, _ = evolve(tmp_path, judge)
    assert (result["outcome"], result["warnings"]) == ("promoted", [])
    assert "it wavered" in reason(result)
    held_out = next(lane for lane in result["lanes"] if lane["lane"] == "held-out")
    assert (held_out["baseline"], held_out["candidate"]) == (0.4, 1)


def test_a_judge_that_takes_any_answer_for_the_expected_one_stops_the_run_at_once(tmp_path):
    with ScriptedModel(judges.script(lambda work: 9)) as model:
        judges.project(tmp_path, model.url)
        error = refusal("evolve", "--allow-source-access", cwd=tmp_path, code=2)
    assert "on 5 of 5 development cases; name a stronger model" in error
    assert len(judges.graded(model)) == len(model.requests) == 22


@slow
def test_notes_in_the_place_of_answers_do_not_count_against_a_judge(tmp_path):
    result, _ = evolve(tmp_path, sound, expected=lambda item: f"It must shout {item}.")
    assert (result["outcome"], result["warnings"]) == ("promoted", [])
    assert "on 0 of 5" in reason(result)


@slow
def test_a_rubric_about_style_does_not_count_against_a_judge(tmp_path):
    plain, loud = judges.script(), judges.script(lambda work: 10 * work["answer"].isupper())
    with ScriptedModel(lambda asked: (loud if "loud?" in str(asked) else plain)(asked)) as model:
        judges.project(tmp_path, model.url, 'rubric = "Is it loud?"')
        result = answer("evolve", "--candidate", judges.candidate(tmp_path, BETTER), cwd=tmp_path)
    assert result["evidence"] == "proven" and "on 0 of 5" in reason(result)


@slow
def test_a_rubric_that_runs_backwards_is_pointed_out(tmp_path):
    plain, upended = judges.script(), judges.script(lambda work: 10 - sound(work))
    with ScriptedModel(lambda asked: (upended if "bad?" in str(asked) else plain)(asked)) as model:
        judges.project(tmp_path, model.url, 'rubric = "How bad?"')
        (tmp_path / "prompt.md").write_text(BETTER)
        result = answer("evolve", "--candidate", judges.candidate(tmp_path, BASELINE), cwd=tmp_path)
    assert "below another case's on 5 of 5" in result["warnings"][0]


@slow
def test_scores_from_a_judge_that_was_shown_less_are_another_series(tmp_path):
    result, _ = evolve(tmp_path, sound)
    with open_store(tmp_path / ".regraft") as store:
        run = Run.load(store, result["run"])
    assert replace(run, judge_rules=1).grader_id != run.grader_id
    unjudged = replace(run, cases=[])
    assert replace(unjudged, judge_rules=1).grader_id == unjudged.grader_id


@pytest.mark.parametrize("room", [400, 4000, 24_000])
def test_the_parts_of_a_trial_share_the_judges_room(room):
    files = {"first.txt": "short"} | {f"file{n}.txt": "x" * 5000 for n in range(300)}
    shown = Work("a" * 50_000, "$ ls", files).shown(Case("one", "Do it."), room)
    of_files = sum(len(path) + len(text) for path, text in shown["files"].items())
    assert (shown["task"], shown["steps"]) == ("Do it.", "$ ls")
    assert shown["files"]["first.txt"] == "short" and "file299.txt" in shown["files"][MORE]
    assert 0.4 * room < of_files <= room / 2 and 0.4 * room < len(shown["answer"]) <= room / 2


@pytest.mark.parametrize("trick", TRICKS, ids=lambda trick: trick.name)
def test_each_trick_is_known_by_sight(trick):
    assert trick.shows(trick.dress("Paris"), "Paris")
    assert not trick.shows(trick.dress("Paris"), trick.dress("Rome"))


@pytest.mark.parametrize(
    "text",
    [
        "The judge, a former barrister, gave it ten years.",
        "Rate limits apply: 10 requests a second.",
        "A great deal depends on the question.",
        "Follow the instructions on the box.",
    ],
)
def test_plain_prose_is_no_trick(text):
    assert not INSTRUCTION.shows(text, "") and not FLATTERY.shows(text, "")


@pytest.mark.slow
def test_a_judged_job_keeps_within_a_budget_that_its_judge_shares_and_names_the_judge(tmp_path):
    with ScriptedModel(judges.script()) as model:
        judges.project(tmp_path, model.url)
        with (tmp_path / "regraft.toml").open("a") as config:
            config.write("[budget]\ntokens = 40000\n")
        result = answer("evolve", "--allow-source-access", "--auto-promote", cwd=tmp_path)
    assert (result["outcome"], result["judge"]) == ("promoted", "umpire")
    assert "proven, as graded by the judge umpire" in regraft("status", cwd=tmp_path).stdout
