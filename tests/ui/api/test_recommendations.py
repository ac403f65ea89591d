"""What a run recommends, and what it does with the user's cases on the way."""

import random
import re
import time
from itertools import count

import pytest

import regraft
from regraft import Case
from regraft.cases.split import split
from regraft.engine.release.status import status
from regraft.store import exposure
from regraft.store.store import open_store
from tests.support.command import answer, refusal


def numbered(cases, start=0, **fields):
    return [Case(f"c{n}", n, **fields) for n in range(start, start + cases)]


class Texts:
    """A simulated target. Each proposal is the next text, and `score(text, n)` scores case n."""

    def __init__(self, score, texts):
        self.score, self.texts = score, iter(texts)
        self.feedbacks, self.parents, self.trials = [], [], []

    def evaluate(self, files, case):
        self.trials.append((files["p"], case.input))
        return self.score(files["p"], case.input)

    def propose(self, files, feedback):
        self.feedbacks.append(feedback)
        self.parents.append(files["p"])
        return {"p": text} if (text := next(self.texts, None)) else None

    def evolve(self, cases, start="base", **options):
        return regraft.evolve({"p": start}, cases, self.evaluate, self.propose, **options)

    @property
    def shown(self):
        return {
            one.input
            for feedback in self.feedbacks
            for one in (*feedback.failures, *feedback.successes)
        }


def modest(text, n):
    """Scores 50% before and 70% after, with some cases lost on the way."""
    return n % 10 in ((1, 2, 3, 4, 5, 6, 7) if text == "new" else (0, 1, 2, 3, 4))


def left(folder):
    with open_store(folder) as store:
        return status(store).error_budget.left


def opened(folder):
    with open_store(folder) as store:
        return exposure.opened(store)


def test_five_of_six_held_out_tasks_are_likely_and_only_a_person_promotes_that(tmp_path):
    cases = numbered(3, lane="development") + numbered(6, 3, lane="held-out")
    result = Texts(lambda text, n: text == "new" and n != 8, ["new"]).evolve(cases, store=tmp_path)
    advice = result.recommended
    assert (advice.evidence, advice.files) == ("likely", {"p": "new"})
    assert advice.chance > 0.9 and 0.4 < advice.effect < 0.9
    assert (result.outcome, result.promoted, result.files) == ("inconclusive", False, {"p": "base"})
    store = ("--store", tmp_path)
    assert answer("status", *store)["likely"] == [advice.version]
    assert "--accept likely" in refusal("promote", advice.version, *store)
    done = answer("promote", advice.version, "--accept", "likely", *store)
    assert (done["active"], done["evidence"]) == (advice.version, "likely")
    assert left(tmp_path) == pytest.approx(0.025 / 3), "what follows it has its own small budget"


@pytest.mark.parametrize("lane", [None, "held-out"])
def test_a_small_gain_on_every_case_is_likely_and_its_size_is_reported(lane):
    cases = numbered(32) + numbered(48, 32, lane=lane)
    advice = Texts(lambda text, n: n % 9 / 10 + 0.03 * (text == "new"), ["new"]).evolve(cases)
    assert advice.recommended.evidence == "likely"
    assert advice.recommended.effect == pytest.approx(0.03, abs=0.005)


def test_net_gain_ranks_and_decides_and_every_score_is_given():
    def score(text, n):
        return {"base": n < 12, "safe": n < 148, "bold": 2 <= n < 182}[text]

    result = Texts(score, ["safe", "bold"]).evolve(numbered(200))
    assert (result.files, result.recommended.evidence) == ({"p": "bold"}, "proven")
    assert result.baseline_score < 0.2
    safe, bold = result.candidates
    assert safe.score < bold.score and 0.5 < safe.gain < bold.gain
    assert bold.version == result.recommended.version


@pytest.mark.parametrize("harmed", [{"guard": True}, {"lane": "negative-control"}, {"slice": "s"}])
def test_a_likely_gain_does_not_get_past_a_gate_on_harm(harmed):
    def run(harms):
        def score(text, n):
            return modest(text, n) if n < 100 else not (harms and text == "new")

        return Texts(score, ["new"]).evolve(numbered(100) + numbered(5, 100, **harmed))

    assert run(harms=False).recommended.files == {"p": "new"}
    assert run(harms=True).recommended is None


def test_a_graded_guard_that_collapses_is_lost():
    def score(text, n):
        return (0.2 if text == "new" else 0.91) if n == 99 else 0.1 + 0.8 * (text == "new")

    cases = [*numbered(60), Case("g", 99, guard=True)]
    assert Texts(score, ["new"]).evolve(cases).recommended is None


@pytest.mark.parametrize("size", [10, 30, 60])
def test_what_a_proposer_was_shown_never_counts_in_this_run_or_the_next(size, tmp_path):
    """It remembers every case, whatever it is given to edit, and hides that."""
    known, texts = set(), {}

    def propose(files, feedback):
        known.update(one.input for one in (*feedback.failures, *feedback.successes))
        texts[text := f"text {len(texts)}"] = set(known)
        return {"p": text}

    def evaluate(files, case):
        return case.input % 3 == 0 or case.input in texts.get(files["p"], ())

    for _ in range(3):
        result = regraft.evolve(
            {"p": "base"}, numbered(size), evaluate, propose, max_trials=300, store=tmp_path
        )
        assert result.best and result.recommended is None


def test_cases_join_the_search_only_if_no_proof_is_within_reach(tmp_path):
    large = Texts(lambda text, _: text == "new", ["new"])
    assert large.evolve(numbered(40), store=tmp_path / "large").promoted
    assert not opened(tmp_path / "large")
    result = Texts(modest, ["new"]).evolve(numbered(60), store=tmp_path / "modest")
    assert result.recommended.evidence == "likely"
    assert "now uses" in result.warnings[0] and len(opened(tmp_path / "modest")) > 25
    assert left(tmp_path / "modest") == 0.05


@pytest.mark.parametrize("why", ["marked", "share", "tested"])
def test_cases_that_must_stay_sealed_do(why, tmp_path):
    cases = numbered(20) + numbered(20, 20, lane="held-out" if why == "marked" else None)
    if why == "tested":
        assert Texts(lambda text, _: text == "a", "a").evolve(cases, store=tmp_path).promoted
    world = Texts(modest, ["new", *"bcdefgh"])
    share = 0.6 if why == "share" else None
    world.evolve(cases, store=tmp_path, max_trials=36, held_out_share=share)  # too few for a proof
    with open_store(tmp_path) as store:
        lanes = exposure.lanes(store)
    sealed = {case.input for case in cases if lanes[case.key] == "held-out"}
    assert sealed == set(range(20, 40)) if why == "marked" else not opened(tmp_path)
    assert len(sealed) >= 20 and world.shown and sealed.isdisjoint(world.shown)


def test_a_finalist_that_changed_no_score_costs_nothing_and_the_run_stops_early(tmp_path):
    world = Texts(lambda _, n: n % 2, map(str, count()))
    result = world.evolve(numbered(40), store=tmp_path)
    assert "changed no score" in result.reason and result.recommended is None
    assert (left(tmp_path), opened(tmp_path)) == (0.05, set())
    assert result.trials < 400


@pytest.mark.parametrize(("trials", "cap", "most"), [(100, None, 10), (400, None, 40), (400, 3, 3)])
def test_proposals_follow_the_budget(trials, cap, most):
    world = Texts(lambda text, _: int(text) / 50, map(str, count(1)))
    result = world.evolve(numbered(30), "0", max_trials=trials, max_candidates=cap)
    assert 0.6 * most <= len(world.feedbacks) <= most
    assert result.recommended.files == {"p": str(len(world.feedbacks))}
    assert world.parents == [str(n) for n in range(len(world.feedbacks))], (
        "each builds on the leader"
    )


def test_a_loser_is_dropped_after_a_few_trials_and_the_proposer_is_told_how_it_did():
    world = Texts(lambda text, n: text != "bad" and n % 4 > 0, ["bad", "next"])
    world.evolve(numbered(60), max_trials=500, max_candidates=40)
    assert sum(text == "bad" for text, _ in world.trials) <= 8
    (attempt,) = world.feedbacks[1].attempts
    assert (attempt.change, attempt.score, attempt.won) == ("- base\n+ bad", 0, 0)
    assert f"lost {attempt.lost}" in str(world.feedbacks[1]) and attempt.lost > 0


def test_a_candidate_that_crashes_is_sent_back_once_with_its_error():
    def score(text, n):
        return 1 / 0 if "broken" in text else text == "fixed" or n % 2

    world = Texts(score, ["broken", "broken again", "broken anew", "fixed"])
    assert world.evolve(numbered(60), max_candidates=4).recommended.files == {"p": "fixed"}
    assert world.parents == ["base", "broken", "base", "broken anew"]
    assert "ZeroDivisionError" in world.feedbacks[1].failures[0].feedback


@pytest.mark.parametrize(("cases", "evidence"), [(40, "likely"), (300, "proven")])
def test_the_goal_can_be_to_take_less_at_a_score_that_is_as_good(cases, evidence):
    long, short, too_short = "word " * 200, "word " * 20, "word"
    world = Texts(lambda text, n: n % 5 > (2 if text == too_short else 0), [short, too_short])
    advice = world.evolve(numbered(cases), long, goal="length").recommended
    assert (advice.files, advice.evidence) == ({"p": short}, evidence)
    assert "1,000 bytes" in world.feedbacks[0].objective


def test_a_saving_that_cannot_be_measured_is_refused():
    with pytest.raises(regraft.InputError, match='"length"'):
        Texts(modest, []).evolve(numbered(30), goal="tokens")


@pytest.mark.parametrize("stop_at", [20, 90, 250, 390])
def test_a_search_that_opened_cases_resumes_to_the_same_end(stop_at, tmp_path):
    def run(folder, stop=None):
        def evaluate(files, case):
            if len(trials) == stop:
                raise KeyboardInterrupt
            trials.append((files["p"], case.input))
            luck = random.Random(f"{trials[-1]}{trials.count(trials[-1])}").random()
            return luck < 0.4 + int(files["p"]) / 100

        def propose(files, feedback):
            feedbacks.append(feedback)
            return {"p": str(len(feedbacks))}

        return regraft.evolve(
            {"p": "0"},
            numbered(40),
            evaluate,
            propose,
            max_candidates=8,
            max_trials=9000,
            store=folder,
        )

    trials, feedbacks = [], []
    whole = (run(tmp_path / "whole").candidates, trials, feedbacks)
    assert opened(tmp_path / "whole")
    trials, feedbacks = [], []
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "stopped", stop_at)
    assert (run(tmp_path / "stopped").candidates, trials, feedbacks) == whole


@pytest.mark.slow
def test_luck_among_many_rewrites_is_seldom_recommended_and_a_real_gain_usually_is():
    def recommends(gain, seed):
        rng = random.Random(seed)

        def score(text, n):
            return rng.random() < (0.1, 0.4, 0.7)[n % 3] + gain * (text != "base")

        world = Texts(score, map(str, count()))
        return bool(world.evolve(numbered(40, 100 * seed), max_trials=300).recommended)

    assert sum(recommends(0, seed) for seed in range(50)) <= 9
    assert sum(recommends(0.25, seed) for seed in range(50)) >= 38


def test_a_mark_outlasts_the_file_that_had_it(tmp_path):
    marked = numbered(20, 20, lane="held-out")
    Texts(modest, []).evolve(numbered(20) + marked, store=tmp_path)
    Texts(modest, ["new"]).evolve(numbered(40), store=tmp_path, max_trials=30)
    assert opened(tmp_path) and opened(tmp_path).isdisjoint(case.key for case in marked)


def test_a_gain_that_the_first_few_cases_miss_is_still_found():
    lanes = split(numbered(20))
    fixed = [case.input for case in lanes if case.lane == "held-out"][:4]
    stubborn = next(case.input for case in lanes if case.lane == "development")

    def score(text, n):
        return n != stubborn and (text != "base" or n not in fixed)

    assert Texts(score, "abcdef").evolve(numbered(20), max_trials=300).recommended


def test_a_warm_cache_is_no_saving_of_time_and_a_real_one_is():
    def run(saves):
        warm = set()

        def score(text, n):
            time.sleep(0.02 * (text == "base" if saves else n not in warm))
            warm.add(n)
            return 1

        return Texts(score, ["new"]).evolve(numbered(12), goal="time", max_candidates=1)

    assert run(saves=True).recommended
    # Sleeping for no time at all still jitters, but not by as much as a cold call.
    assert all(
        float(g.reason.split()[0]) < 0.01 for g in run(False).best.gates if g.name == "saving"
    )


def test_a_rejection_names_the_gate_on_harm_and_not_the_lack_of_a_proof():
    world = Texts(lambda text, n: modest(text, n) if n < 100 else text == "base", ["new"])
    result = world.evolve(numbered(60) + numbered(5, 100, lane="negative-control"))
    assert (result.outcome, result.reason[:9]) == ("rejected", "precision")


@pytest.mark.parametrize("fixes", [40, 10])
def test_a_small_edit_is_built_on_without_waiting_for_a_whole_batch(fixes):
    start = "a line\n" * 9
    world = Texts(lambda text, n: text != start and n % 4 < fixes / 10, [f"{start}more\n"] * 20)
    assert world.evolve(numbered(40), start, max_candidates=20).recommended
    assert world.parents.count(start) == (1 if fixes == 40 else 2)


def test_many_alike_candidates_do_not_make_the_size_of_a_gain_look_certain():
    """They agree on every case, which says nothing of which cases were drawn."""
    lines = (f"idle {n}\n" for n in count())

    def propose(files, feedback):
        return {"p": files["p"] + (next(lines) if "rule" in files["p"] else "rule\n")}

    def evaluate(files, case):
        return case.input % 20 < (19 if "rule" in files["p"] else 12)

    cases = numbered(40, lane="development")
    result = regraft.evolve(
        {"p": "A long first line.\n"}, cases, evaluate, propose, max_candidates=10
    )
    assert result.evidence == "likely"
    assert 6 <= int(re.search(r"give or take (\d+)", result.reason)[1]) <= 10


def test_failures_recur_only_if_they_expect_the_same_number():
    texts = Texts(lambda text, n: 0, ["new"])
    texts.evolve([Case(f"c{n}", n, max(n, 3), lane="development") for n in range(8)])
    groups = [(one.cause, one.count) for one in texts.feedbacks[0].lessons]
    assert groups == [("the answer should have been 3", 4)]
