"""Each line of a report agrees with the others, and with what its run printed or returned."""

import re
import shlex
import tarfile
from pathlib import Path

import pytest

from regraft import evolve
from regraft.engine.run import Run
from regraft.store import events
from regraft.store.store import open_store
from regraft.ui.report import candidates, runs
from tests.support.command import (
    FIXED,
    answer,
    doubling_toml,
    fenced,
    is_proposal,
    regraft,
    shouting_toml,
)
from tests.support.pages import commands_in, report, rules, text_of, tree_in
from tests.support.scripted import Answer, ScriptedModel

KEPT = Path(__file__).parents[2] / "store/kept"


def family_of(store):
    with open_store(store) as opened:
        summary = runs.summaries(opened)[-1]
        run = Run.load(opened, summary.id)
        family = candidates.family(opened, run, summary)
        return family, candidates.trade_off(opened, run, family)


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    store = tmp_path_factory.mktemp("searched") / "store"
    return store, rules(store, count=120), report(store)


def test_every_candidate_is_counted_and_has_the_results_own_score(searched):
    store, result, page = searched
    with open_store(store) as opened:
        tried = opened.record.last(events.CHOSEN).body["tried"]
    text, tree = text_of(page), tree_in(page)
    assert tried > 8
    assert f"It was chosen from {tried} candidates" in text
    assert f"ran {tried} candidates: 7 of 8 proposals, and {tried - 7} merges" in text
    assert "1 proposal not tried Proposal 5 : propose returned nothing" in text
    others = re.findall("<tr><td><code>(.*?)</code></td><td>[0-9.]+%", page)
    assert len({*tree, *others}) == 1 + tried
    for one in result.candidates:
        _, score, cases, gain = tree[one.version[:12]]
        assert (score, cases) == (f"{one.score:.1%}", str(one.cases))
        assert float(gain) == pytest.approx(100 * one.gain, abs=0.051)


def test_the_tree_has_each_version_under_its_parent_and_marks_what_was_kept(searched):
    store, result, _ = searched
    family, _ = family_of(store)
    with open_store(store) as opened:
        proposed = [event.body for event in opened.record.events(events.PROPOSED)]
    drawn = {}

    def follow(line, above):
        for one in line:
            drawn[one.version], above = above, one.version
            for branch in one.branches:
                follow(branch, one.version)

    follow(family.line, None)
    assert drawn == {one.version: one.parent and one.parent.version for one in family.members}
    assert all(drawn[one["version"]] == one["parent"] for one in proposed if one["version"])
    assert result.best.version in [one.version for one in family.line if one.is_chosen]
    kept = {one.number for one in family.members if one.is_kept or one.is_chosen} - {0}
    assert kept == set(map(int, re.findall(r"\d+", result.best.text)))


def test_what_a_callback_spends_is_unknown_and_never_zero(searched):
    text = text_of(searched[2])
    assert "unknown cost, since regraft cannot see what your own code spends" in text
    assert not re.search(r"\$0|\b0 (tokens|model calls)|(tokens|model calls) 0", text)


def test_gates_that_pass_do_not_hide_the_cases_that_got_worse(tmp_path):
    def evaluate(text, case):
        return case["n"] >= 2 if text == "new rules" else case["n"] < 4

    cases = [{"n": n, "lane": "development"} for n in range(12)]
    cases += [{"n": n, "lane": "held-out"} for n in range(100, 130)]
    cases += [{"n": n, "lane": "negative-control"} for n in (2.5, 3.5)]
    store = tmp_path / "store"
    assert evolve("old rules", cases, evaluate, lambda *_: "new rules", store=store).promoted
    text = text_of(report(store))
    assert "✓ pass Its losses are within limits (2 cases got worse)" in text
    assert "Of 12 development cases, 8 got better and 2 worse." in text
    assert "↓ 2 got worse" in text


@pytest.mark.slow
def test_a_likely_result_has_its_chance_and_a_command_that_accepts_it(tmp_path):
    store = tmp_path / "store"
    advice = rules(store, count=24, proposals=3).recommended
    assert advice.evidence == "likely"
    page = report(store)
    top = text_of(page.partition("</header>")[0])
    assert f"It is {advice.chance:.0%} likely to be a gain" in top
    assert f"expect {100 * advice.effect:+.1f} points" in top
    accept, undo = commands_in(page)
    assert f"How do I accept it? {accept}" in top
    regraft(*shlex.split(accept)[1:])
    assert commands_in(report(store)) == [undo]
    regraft(*shlex.split(undo)[1:])
    assert "It was accepted as likely, and later rolled back." in report(store)


def rule_follower():
    """Returns a script whose Nth proposal is rule N, which costs tokens and solves some cases."""
    numbers = iter(range(1, 100))

    def script(request):
        if is_proposal(request):
            prompt = re.search(r"\n(Repeat the.*?)```", request["messages"][1]["content"], re.S)[1]
            return fenced(f"{prompt}Rule {next(numbers)}.\n", "markdown")
        *before, asked = (message["content"] for message in request["messages"])
        kind, prompt = int(asked.split()[-1]) % 8, " ".join(before)
        is_lost = asked.endswith(" 15") and "Rule 1." in prompt
        solves = (kind > 4 or f"Rule {kind}." in prompt) and not is_lost
        return Answer(asked.upper() if solves else asked, usage=(len(prompt), 5))

    return script


@pytest.mark.slow
def test_it_says_what_the_command_line_said(tmp_path):
    extra = (
        'prices = {input = 1, output = 4}\n[search]\nproposers = ["reflect"]\nmax_candidates = 3'
    )
    with ScriptedModel(rule_follower()) as model:
        shouting_toml(tmp_path, model.url, extra, cases=24)
        printed = regraft("evolve", "--allow-source-access", cwd=tmp_path).stdout
    regraft("report", cwd=tmp_path)
    page = (tmp_path / "regraft-report.html").read_text()
    text, tree, said = text_of(page), tree_in(page), " ".join(printed.split())
    rows = re.findall(r"([0-9a-f]{12}) ([0-9.]+%) (\d+) ([-+][0-9.]+) points", said)
    assert len(rows) >= 3
    assert all(tree[version][1:] == tuple(rest) for version, *rest in rows)
    merges = re.search(r"And (\d+) other merge", said)[1]
    assert f"The search ran {len(rows) + int(merges)} candidates" in text
    for phrase in (r"\d+ trials; .*? \$[0-9.]+", r"goes from \d+ to \d+ tokens a trial"):
        assert re.search(phrase, said)[0] in text
    better, worse = re.search(r"development 24 [0-9.]+% [0-9.]+% (\d+) (\d+)", said).groups()
    assert f"Of 24 development cases, {better} got better and {worse} worse." in text
    assert commands_in(page)[0].startswith(re.search(r"regraft promote .*? --install \.", said)[0])
    _, spots = family_of(tmp_path / ".regraft")
    before, after = re.search(r"from ([0-9.]+) to ([0-9.]+) USD a trial", said).groups()
    assert (spots.unit, len(spots.others)) == ("USD a trial", len(rows) - 1)
    assert (spots.baseline[0], spots.chosen[0]) == pytest.approx((float(before), float(after)))


@pytest.mark.slow
def test_one_problem_is_in_its_own_units_even_when_cut_off(tmp_path):
    def evaluate(text):
        return 1000 + 12.5 * (int(text.split()[-1]) - 7) ** 2

    def run(store, *numbers):
        def propose(*_):
            if not (left := numbers[len(asked) :]):
                raise KeyboardInterrupt
            asked.append(left[0])
            return f"x = {left[0]}"

        asked = []
        options = {"higher_is_better": False, "max_candidates": 3, "store": store}
        evolve(text="x = 1", evaluate=evaluate, propose=propose, **options)

    run(tmp_path / "whole", 3, 20, 7)
    page = report(tmp_path / "whole")
    assert "<b>The score goes from 1,450 to 1,000," in page
    assert {name: (score, gain) for name, score, _, gain in tree_in(page).values()} == {
        "Baseline": ("1,450", ""),
        "Proposal 1": ("1,200", "+250"),
        "Proposal 2": ("3,112.5", "-1,662.5"),
        "Proposal 3": ("1,000", "+450"),
    }
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", 3)
    assert [row[1] for row in tree_in(report(tmp_path / "cut")).values()] == ["1,450", "1,200"]


def test_a_tree_past_its_limit_keeps_the_chosen_version_and_its_line(searched, monkeypatch):
    monkeypatch.setattr(candidates, "MOST_IN_TREE", 2)
    store, result, _ = searched
    family, _ = family_of(store)
    assert family.left_out
    assert result.best.version in [one.version for one in family.line]


@pytest.mark.slow
def test_what_a_proposer_spends_on_the_host_is_unknown(tmp_path):
    (tmp_path / "fixed.sh").write_text(FIXED)
    command = f'["cp", "{tmp_path}/fixed.sh", "double.sh"]'
    search = f'[search]\nproposers = ["command"]\ncommand = {command}\nmax_candidates = 1'
    answer(
        "evolve", doubling_toml(tmp_path, search), "--allow-source-access", "--allow-host-proposer"
    )
    text = text_of(report(tmp_path / ".regraft"))
    assert "unknown cost, since" in text
    assert "$0" not in text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["likely", "repair"])
def test_a_released_store_has_its_candidates(tmp_path, name):
    with tarfile.open(KEPT / f"{name}-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (database,) = tmp_path.rglob("regraft.db")
    rows = tree_in(report(database.parent)).values()
    assert [row[0] for row in rows] == ["Baseline", "Proposal 1"]
    before, after = (float(row[1].removesuffix("%")) for row in rows)
    assert before < after
