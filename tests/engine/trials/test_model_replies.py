"""Replies that reason, run out of room or out of credit, as a whole run meets them."""

import pytest

from regraft.store.store import open_store
from tests.support.command import answer, fenced, is_proposal, refusal, regraft, shouting_toml
from tests.support.scripted import Answer, ScriptedModel


def word(request):
    return request["messages"][-1]["content"]


def scores(config, run):
    """Of the search's trials: the baseline's, and the others'."""
    query = "SELECT version = ?, score FROM trials JOIN series ON series.id = series"
    with open_store(config.parent / ".regraft") as store:
        rows = store.db.execute(query, (run["baseline"],)).fetchall()
    return [{score for own, score in rows if own == side} - {None} for side in (True, False)]


def baseline_scores(config):
    return scores(config, answer("evolve", config, "--allow-source-access"))[0]


def needing(tokens):
    def script(request):
        if request["max_tokens"] < tokens:
            return Answer("<think>Hm", finish="length", usage=(10, request["max_tokens"]))
        return f"Let me weigh this.</think>{word(request).upper()}"

    return script


@pytest.mark.parametrize("tokens", [5000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_the_usual_limit_grows_until_the_answer_fits(tmp_path, tokens):
    with ScriptedModel(needing(tokens)) as model:
        assert baseline_scores(shouting_toml(tmp_path, model.url)) == {1}
    short = [request for request in model.requests if request["max_tokens"] < tokens]
    assert len(short) <= 8, "only the first calls, four at once, find the limit out"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "remedy", "code"),
    [
        ("max_output_tokens = 50", "max_output_tokens", 2),
        ("[budget]\ntokens = 60000", "[budget]", 0),
    ],
)
def test_a_baseline_with_no_room_to_answer_gets_no_score(tmp_path, setting, remedy, code):
    with ScriptedModel(needing(65_000)) as model:
        config = shouting_toml(tmp_path, model.url, setting)
        said = regraft("evolve", config, "--allow-source-access", code=code).stderr
        assert "cut off at" in said
        assert remedy in said
        if remedy == "max_output_tokens":
            assert {request["max_tokens"] for request in model.requests} == {50}
        config.write_text(config.read_text().replace(setting, ""))
        assert baseline_scores(config) == {1}


def test_a_candidate_that_never_stops_scores_nothing_and_the_run_goes_on(tmp_path):
    def script(request):
        if is_proposal(request):
            return fenced("Ramble.\n")
        if "Ramble" in request["messages"][0]["content"]:
            return Answer("and so", finish="length", usage=(10, request["max_tokens"]))
        return word(request).upper() if word(request)[-1] in "02468" else word(request)

    with ScriptedModel(script) as model:
        config = shouting_toml(tmp_path, model.url, "[search]\nmax_candidates = 1")
        run = answer("evolve", config, "--allow-source-access")
    assert run["outcome"] == "rejected"
    assert scores(config, run) == [{0, 1}, {0}]
    assert 0 < sum(request["max_tokens"] > 4096 for request in model.requests) <= 5


@pytest.mark.slow
def test_a_spend_limit_stops_the_run_and_the_same_command_resumes(tmp_path):
    credit = [25]

    def script(request):
        credit[0] -= 1
        if credit[0] < 0:
            return Answer("You have reached your specified API usage limits.", status=400)
        if is_proposal(request):
            return fenced("Say nothing.\n") + "No.</think>" + fenced("Use capitals.\n")
        taught = "capitals" in request["messages"][0]["content"] or word(request)[-1] in "05"
        return word(request).upper() if taught else word(request)

    with ScriptedModel(script) as model:
        config = shouting_toml(tmp_path, model.url, "[search]\nmax_candidates = 1")
        assert "spend limit" in refusal("evolve", config, "--allow-source-access")
        credit[0] = 10_000
        again = regraft("evolve", config, "--allow-source-access", "--json")
    assert "Going on with run-1" in again.stderr
    assert '"awaiting_approval"' in again.stdout
