import re
import shlex
import stat
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft import evolve
from regraft.engine.run import Run
from regraft.store import exposure
from regraft.store.store import open_store
from regraft.ui.report import pairs, runs
from regraft.ui.report.pairs import paired_trials
from regraft.wording import figure
from tests.support.command import (
    FAULTY,
    FIXED,
    answer,
    doubling_json,
    doubling_toml,
    edited_copy,
    refusal,
    regraft,
    shouter,
    shouting_toml,
)
from tests.support.pages import cases, commands_in, report, step, text_of
from tests.support.scripted import ScriptedModel

QUESTIONS = [
    "Is it better?",
    "How sure?",
    "What changed?",
    "What did it cost?",
    "How do I undo it?",
]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "my store"


def follow(page):
    for command in commands_in(page):
        regraft(*shlex.split(command)[1:])


def test_a_report_answers_in_order_with_the_verdicts_own_figures(store):
    result = step(store, 2, 8)
    events = answer("log", "--all", "--store", store)["events"]
    page = report(store)
    text = text_of(page)
    assert re.findall("<h2>(.*)</h2>", page) == QUESTIONS
    verdict = next(event for event in events if event["kind"] == "verdict")["body"]["verdict"]
    estimate = verdict["estimate"]
    assert result.promoted
    assert f"{100 * estimate['effect']:+.1f} points" in text
    assert f"{round(100 * estimate['interval'][0]):+d} to" in text
    assert "Yes: a proven gain." in text
    assert all(gate["reason"] in text for gate in verdict["gates"])
    assert "2 failing ↑ 6 got better ✓ 2 passing" in text
    assert "feedback on open-9" in text
    assert "-2 +8" in text
    assert f"{answer('status', '--store', store)['trials']} trials" in text
    assert "SEALED" not in page
    assert not re.search(r'(src|srcset|href)="(?!data:|#)|<script|url\(|@import', page)
    assert answer("log", "--all", "--store", store)["events"] == events


@pytest.mark.parametrize("policy", ["proven", "thresholds"])
def test_the_evidence_played_again_ends_at_the_verdict(store, policy):
    step(store, 2, 5, held_out=70, policy=policy)
    with open_store(store) as opened:
        (summary,) = runs.summaries(opened)
        run = Run.load(opened, summary.id)
        grown = pairs.growth(opened, paired_trials(opened, run, summary), summary.estimate)
        curve = pairs.over_time(opened, summary)
    assert grown.estimates[-1].cases == summary.estimate.cases
    assert grown.estimates[-1].effect == pytest.approx(summary.estimate.effect)
    assert grown.estimates[-1].interval == pytest.approx(summary.estimate.interval)
    assert grown.odds[-1] >= 40 if policy == "proven" else not grown.odds
    assert curve.spent == sorted(curve.spent)
    assert (curve.unit, curve.spent[-1]) == ("trials", summary.spend.trials)


@given(st.integers(1, 100_000))
def test_no_step_of_the_evidence_is_one_sealed_case(size):
    stops = pairs._stops(size)
    assert stops[-1] == size
    assert len(stops) <= pairs.MAX_EVIDENCE_POINTS
    assert all(b - a >= min(4, size) for a, b in zip([0, *stops], stops, strict=False))


@pytest.mark.slow
def test_asking_for_held_out_cases_is_recorded_and_ends_their_use(store):
    step(store, 2, 8)
    nowhere = ("--store", store, "--output", store.parent / "missing" / "report.html")
    assert "cannot write" in refusal("report", "--held-out", *nowhere)
    assert "unsealed" not in regraft("log", "--store", store).stdout
    page = report(store, "--held-out")
    assert all(f"SEALED input {n}" in page for n in range(43))
    assert stat.S_IMODE((store.parent / "report.html").stat().st_mode) == 0o600
    assert "run-1: 43 sealed cases" in regraft("log", "--store", store).stdout
    assert answer("verify", "--store", store)["ok"]
    assert "SEALED" not in report(store)
    assert not step(store, 8, 10).promoted, "nothing is left to prove it on"


@pytest.mark.slow
def test_showing_the_worst_held_out_cases_leaves_no_picked_sample(store):
    step(store, 2, 8, held_out=450)
    page = report(store, "--held-out")
    assert "the worst 400 are shown" in page
    assert "453 cases will never be held out again" in page
    with open_store(store) as opened:
        assert set(exposure.lanes(opened).values()) == {exposure.OPEN}


@pytest.mark.slow
def test_a_refused_candidate_shows_no_sealed_case(tmp_path):
    config, file = doubling_toml(tmp_path), tmp_path / "cases.csv"
    file.write_text(file.read_text().replace("n70", "SEALED-70"))
    answer("evolve", config, "--candidate", edited_copy(tmp_path, f"{FIXED}# SEALED-7003\n"))
    page = report(tmp_path / ".regraft", "--held-out")
    assert "it adds the id of a case to double.sh." in page
    assert "SEALED" not in page
    assert "shows held-out cases" not in page


@pytest.mark.slow
def test_a_test_that_was_cut_off_shows_no_held_out_result(store):
    def evaluate(files, case):
        if case.lane == "held-out" and files["p"] == "8":
            if met:
                raise KeyboardInterrupt
            met.append(case)
        return case.input[0] < int(files["p"])

    met = []
    with pytest.raises(KeyboardInterrupt):
        evolve({"p": "2"}, cases(), evaluate, lambda *_: {"p": "8"}, store=store, max_candidates=1)
    assert re.findall('data-lane="(.*)"', report(store)) == ["development"]
    assert met[0].id in report(store, "--held-out")


@pytest.mark.slow
def test_its_commands_undo_a_change_and_all_that_was_built_on_it(store):
    step(store, 2, 5, held_out=80)
    step(store, 5, 10, held_out=80)
    first = answer("log", "--store", store)["events"][0]["body"]["baseline"]
    assert len(commands_in(report(store))) == 1
    page = report(store, "run-1")
    assert "promoted, and since replaced" in text_of(page)
    follow(page)
    assert answer("status", "--store", store)["active"] == first
    page = report(store)
    assert "It passed, and was later rolled back." in page
    assert (page.count("Rolled back to"), commands_in(page)) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("after", "options", "headline"),
    [
        (3, {"held_out": 10}, "Not known yet."),
        (3, {"held_out": 2}, "Not known yet."),  # no gain on those, so no number of cases would do
        (1, {}, "No, it was rejected."),
        (8, {"policy": "thresholds"}, "It measured better, but is not proven."),
        (8, {"max_trials": 3}, "Nothing was judged."),
    ],
)
def test_it_claims_no_more_than_the_verdict(store, after, options, headline):
    result = step(store, 2, after, **options)
    page = report(store)
    assert re.search("<h1.*>(.*)</h1>", page)[1] == headline
    assert bool(commands_in(page)) == result.promoted
    assert "SEALED" not in page


@pytest.mark.slow
def test_from_approval_to_install_and_back(tmp_path):
    config, store = doubling_json(tmp_path), tmp_path / "store"
    version = answer("evolve", config, "--candidate", edited_copy(tmp_path, FIXED))["candidate"]
    page = report(store)
    assert "awaits approval" in page
    assert "or chosen outside regraft" in page
    assert "7013" not in text_of(page)
    regraft(*shlex.split(commands_in(page)[0])[1:])
    assert (tmp_path / "worker" / "double.sh").read_text() == FIXED
    page = report(store, version[:8])
    assert "restore 1 installed file:" in page
    follow(page)
    assert (tmp_path / "worker" / "double.sh").read_text() == FAULTY


@pytest.mark.slow
def test_a_repeated_verdict_has_the_first_ones_evidence_and_the_only_say(tmp_path):
    config, store = doubling_toml(tmp_path, held_out=80), tmp_path / ".regraft"
    third = edited_copy(tmp_path, FAULTY.replace("-ge 10 ]", "-ge 10 -a $((n % 3)) != 0 ]"))
    for seed in (0, 5):
        answer("evolve", config, "--candidate", third, "--seed", seed)
    first, second = report(store, "run-1"), report(store)
    assert re.findall('alt="It ended at (.*)"', second) == re.findall("<b>(.*cases.)[.]</b>", first)
    assert "It passed, and was later judged again." in first
    assert (len(commands_in(first)), len(commands_in(second))) == (0, 2)


@pytest.mark.slow
def test_a_version_that_came_twice_is_undone_by_the_run_that_brought_it(store):
    def promote(before, after):
        named = [replace(c, input=[before, after, c.input]) for c in cases()]
        score = lambda files, _: files["p"] == after  # noqa: E731
        assert evolve({"p": before}, named, score, lambda *_: {"p": after}, store=store).promoted

    for before, after in ("ab", "bc", "cb"):
        promote(before, after)
    assert len(commands_in(report(store, "run-1"))) == 3
    regraft("rollback", "--store", store)
    assert "It passed, and was later rolled back." in report(store)


@pytest.mark.slow
def test_a_later_audit_is_shown_beside_the_verdict(tmp_path):
    config = doubling_toml(tmp_path)
    answer("evolve", config, "--auto-promote", "--candidate", edited_copy(tmp_path, FIXED))
    (tmp_path / "new.csv").write_text("input,expected\n100,0\n101,0\n102,0\n")
    answer("audit", config, "--cases", tmp_path / "new.csv")
    assert "The newest audit found -100.0 points" in report(tmp_path / ".regraft")


@pytest.mark.slow
@pytest.mark.parametrize("has_proof", [False, True])
def test_the_agents_way_back_is_its_own_and_goes_all_the_way(tmp_path, monkeypatch, has_proof):
    with tarfile.open(Path(__file__).parents[2] / "store/kept/agent-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("REGRAFT_HOME", str(tmp_path / "home"))
    store = tmp_path / "home/agent"
    if has_proof:  # as the supervisor runs one: on the main target, which is not the agent
        step(store, 2, 8)
    regraft("rollback", "--store", store)
    assert commands_in(report(store)) == [f"regraft rollback --target agent --store {store}"]
    while commands_in(page := report(store)):
        follow(page)
    assert "nothing to undo" in refusal("undo", cwd=tmp_path)


@pytest.mark.slow
def test_a_campaign_is_reported_by_its_last_gain_even_after_gc(tmp_path, monkeypatch):
    monkeypatch.setenv("PROXY_KEY", "none")  # without a key, a local server is free
    with ScriptedModel(shouter) as model:
        config = shouting_toml(tmp_path, model.url, 'api_key_env = "PROXY_KEY"')
        answer("evolve", config, "--allow-source-access", "--auto-promote", "--watch")
    store = tmp_path / ".regraft"
    assert answer("status", "--store", store)["run"] == "run-2"
    regraft("gc", "--keep", "0", "--store", store)
    text = text_of(report(store))
    assert "run-1 of 2" in text
    assert "Yes: a proven gain." in text
    assert re.search("All of campaign-1: 2 runs; .* tokens, unknown cost", text)
    assert "Nothing was judged." in report(store, "run-2")


@pytest.mark.slow
def test_a_run_that_was_cut_off_has_a_report(store):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evolve({"p": "a"}, cases(), lambda *_: 0, interrupt, store=store)
    text = text_of(report(store))
    assert "Not known yet." in text
    assert "open-" in text


@pytest.mark.slow
def test_bad_requests_are_refused_and_lose_nothing(store, tmp_path):
    assert "no store" in refusal("report", "--store", store)
    step(store, 2, 8)
    (tmp_path / "cases.csv").write_text("mine")
    asked = ("report", "--store", store)
    assert "not written by `regraft report`" in refusal(*asked, "--output", tmp_path / "cases.csv")
    assert "inside the store" in refusal(*asked, "--output", store / "regraft.db-wal")
    assert "cannot write" in refusal(*asked, "--output", tmp_path)
    assert "no run-7" in refusal(*asked, "run-7", cwd=tmp_path)
    assert (tmp_path / "cases.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (10, "10"),
        (1412.3, "1,412"),
        (2.5, "2.5"),
        (99.96, "100"),
        (1.234e-5, "0.0000123"),
    ],
)
def test_a_figure_has_no_exponent(value, text):
    assert figure(value) == text
