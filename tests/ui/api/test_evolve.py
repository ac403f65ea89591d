import asyncio
import random
from dataclasses import replace
from functools import partial
from itertools import accumulate, count
from operator import mul

import pytest

import regraft
from regraft import Case
from regraft.engine.release.status import status
from regraft.store.store import open_store
from tests.support import command, pages
from tests.support.command import fenced
from tests.support.scripted import ScriptedModel


def numbered(cases, name="c", start=0, **fields):
    return [Case(f"{name}{n}", n, **fields) for n in range(start, start + cases)]


class World:
    """A simulated target. Each proposal appends the next of `lines`.

    `rate(lines, case)` is the chance that a version with those lines solves the case.
    """

    def __init__(self, rate, lines, seed=0):
        self.rate, self.lines, self.rng = rate, iter(lines), random.Random(seed)
        self.trials, self.feedbacks = [], []

    def evaluate(self, files, case):
        self.trials.append((files["p"], case.input))
        return self.rng.random() < self.rate(
            set(files["p"].split()), case.input
        ), f"case {case.input}"

    def propose(self, files, feedback):
        self.feedbacks.append(feedback)
        return {"p": f"{files['p']}{next(self.lines)}\n"}

    def evolve(self, cases=None, **options):
        options = {"max_candidates": 12} | options
        return regraft.evolve(
            {"p": "base\n"}, cases or numbered(200), self.evaluate, self.propose, **options
        )


def idle():
    return (f"idle{n}" for n in count())


def among_idle(*lines):
    return [word for pair in zip(lines, idle(), strict=False) for word in pair] + [
        f"x{n}" for n in range(99)
    ]


def budget(folder):
    with open_store(folder) as store:
        return status(store).error_budget


def kept(result):
    return {
        line for line in result.files["p"].split() if not line.startswith(("idle", "x", "base"))
    }


def test_gains_are_merged_and_losses_left_out():
    effects = {"g1": 0.15, "bad": -0.15, "g2": 0.15, "g3": 0.15}
    world = World(
        lambda lines, _: 0.3 + sum(effects.get(line, 0) for line in lines), among_idle(*effects)
    )
    result = world.evolve()
    assert (result.promoted, result.best.evidence) == (True, "proven")
    assert kept(result) == {"g1", "g2", "g3"}
    assert 0 < result.best.interval[0] < 0.45 < result.best.interval[1]
    assert result.trials == len(world.trials) <= 2000


def test_edits_that_cancel_or_break_everything_are_kept_apart():
    def rate(lines, _):
        return (
            0
            if "crash" in lines
            else 0.3 + 0.3 * (("a" in lines) != ("b" in lines)) + 0.2 * ("c" in lines)
        )

    assert kept(World(rate, among_idle("a", "crash", "b", "c")).evolve()) in (
        {"a", "c"},
        {"b", "c"},
    )


def test_a_proposer_is_shown_only_development_cases_and_not_too_much():
    cases = numbered(60, lane="development") + numbered(60, "sealed", 7000, lane="held-out")
    cases += numbered(9, "sealed", 7100, lane="negative-control")
    world = World(lambda lines, _: 0.4, idle())
    evaluate = world.evaluate
    world.evaluate = lambda files, case: (
        evaluate(files, case)[0],
        f"case {case.input} " + "trace " * 99_999,
    )
    world.evolve(cases, max_trials=500)
    assert len(world.feedbacks) == 12
    assert world.feedbacks[0].lessons[0].count > 1
    for feedback in world.feedbacks:
        assert {one.input < 60 for one in (*feedback.failures, *feedback.successes)} == {True}
        assert 12_000 < len(str(feedback)) < 52_000


@pytest.mark.parametrize("guard", [False, True])
def test_a_better_mean_does_not_hide_a_broken_case(guard):
    """Deterministic, or noisy with a guard. The search finds the edit at fault and drops it."""

    def rate(lines, n):
        if n == 0:
            return "greedy" not in lines
        solved = n % 4 == 0 or (n % 4 == 1 and "fair" in lines) or (n % 4 > 1 and "greedy" in lines)
        return 0.1 + 0.85 * solved if guard else solved

    cases = [Case("zero", 0, lane="development", guard=guard), *numbered(150, start=1)]
    world = World(rate, among_idle("greedy", "fair"))
    result = world.evolve(cases, policy={"keep_solved": not guard})
    assert (result.promoted, kept(result)) == (True, {"fair"})


@pytest.mark.parametrize("keep_solved", [True, False])
def test_a_deterministic_target_loses_no_held_out_case_even_after_the_bet_is_won(keep_solved):
    cases = [Case("zero", 0, lane="held-out"), *numbered(300, start=1)]
    world = World(lambda lines, n: ("edit" in lines) == (n > 0), among_idle("edit"))
    result = world.evolve(cases, policy={"keep_solved": keep_solved})
    assert result.promoted != keep_solved
    assert result.reason.startswith("retention") == keep_solved


@pytest.mark.parametrize("limit", [1, 30, 45, 60, 100, 200, 500])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_trial_limit_is_hard_and_leaves_room_for_a_verdict(limit, noise):
    world = World(lambda lines, _: 1 - noise if "good" in lines else noise, among_idle("good"))
    result = world.evolve(max_trials=limit)
    assert len(world.trials) == result.trials <= limit
    assert len(world.feedbacks) <= 12
    if limit == 1:
        assert (result.outcome, result.trials) == ("budget_exhausted", 0)
    if limit >= 45:
        assert "good" in result.recommended.files["p"]
    if limit >= 200:
        assert result.promoted


def test_the_error_budget_follows_the_cases_and_not_their_names(tmp_path):
    def run(cases, **options):
        """It gains on development cases only, so it is tested and misses."""
        world = World(lambda lines, n: n < 20 and len(lines) > 1, idle())
        development = numbered(20, "d", lane="development")
        assert not world.evolve(development + cases, store=tmp_path, **options).promoted
        return budget(tmp_path).left

    sealed = {"start": 100, "lane": "held-out"}
    # A miss costs its level, 1/2, 1/3 and so on of what is left, and a third of that again.
    one, two, three, four = accumulate((1 - 4 / 3 / n for n in range(2, 6)), mul)
    assert run(numbered(30, **sealed)) == pytest.approx(0.05 * one)
    assert run(numbered(30, "renamed", **sealed, expected=1), seed=9) == pytest.approx(0.05 * two)
    assert run(numbered(60, **sealed), policy={"error_budget": 0.5}) == pytest.approx(0.05 * three)
    assert run(numbered(30, start=130, lane="held-out")) == pytest.approx(0.05 * four)
    assert run(numbered(90, **sealed), policy={"only_untested": True}) == pytest.approx(0.05 * one)
    joined = 0.05 * four * one * (1 - 4 / 3 / 6)
    assert run(numbered(90, **sealed)) == pytest.approx(joined), "two histories join"


def test_a_proposer_that_memorises_wins_nothing_and_is_named(tmp_path):
    cases = [Case(str(n), f"the question numbered {n}.") for n in range(100)]
    for seed in range(3):
        result = regraft.evolve(
            {"p": ""},
            cases,
            lambda files, case: case.input in files["p"],
            lambda files, feedback: {
                "p": files["p"] + "".join(f"{f.input}\n" for f in feedback.failures)
            },
            seed=seed,
            store=tmp_path,
        )
        assert (result.recommended, result.files) == (None, {"p": ""})
        assert "quotes" in result.warnings[0]


@pytest.mark.parametrize("stop_at", [10, 150, 500, 850])
def test_an_interrupted_call_goes_on_to_the_same_end(tmp_path, stop_at):
    def run(folder, stop=None):
        def evaluate(files, case):
            if len(trials) == stop:
                raise KeyboardInterrupt
            trials.append((files["p"], case.input))
            chance = 0.7 if "line1\n" in files["p"] else 0.3
            return random.Random(f"{trials[-1]}{trials.count(trials[-1])}").random() < chance

        def propose(files, feedback):
            proposals.append(files["p"])
            return {"p": f"{files['p']}line{len(proposals)}\n"}

        return regraft.evolve(
            {"p": ""},
            numbered(200),
            evaluate,
            propose,
            max_candidates=8,
            max_trials=9000,
            store=folder,
        )

    trials, proposals = [], []
    whole = (run(tmp_path / "whole"), trials, proposals)
    trials, proposals = [], []
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "stopped", stop_at)
    resumed = run(tmp_path / "stopped")
    assert "Going on" in resumed.warnings[0]
    assert (replace(resumed, warnings=resumed.warnings[1:]), trials, proposals) == whole


def test_an_exception_is_retried_and_never_scored():
    world = World(lambda lines, _: "good" in lines, among_idle("good"))
    evaluate, calls = world.evaluate, count()
    world.evaluate = lambda files, case: evaluate(files, case) if next(calls) % 7 else 1 / 0
    assert world.evolve().best.effect == 1
    world.evaluate = lambda files, case: 1 / 0
    with pytest.raises(regraft.Fault, match="ZeroDivisionError"):
        world.evolve()


def test_async_functions_work_even_inside_a_running_loop(tmp_path):
    (tmp_path / "p").write_text("a")

    async def evaluate(files, case):
        await asyncio.sleep(0)
        return 0.9 if files["p"] == "b" else 0.2

    async def propose(files, feedback):
        return {"p": "b"}

    async def main():
        return regraft.evolve(
            files=tmp_path, cases=numbered(60), evaluate=evaluate, propose=propose
        )

    assert asyncio.run(main()).files == {"p": "b"}
    assert [path.name for path in tmp_path.iterdir()] == ["p"]


def test_a_model_can_propose():
    with ScriptedModel([fenced("b\n")]) as model:
        result = regraft.evolve(
            {"p": "a\n"},
            numbered(40),
            lambda files, _: files["p"] == "b\n",
            model="m",
            base_url=model.url,
        )
    assert (result.files, result.spend["tokens"]) == ({"p": "b\n"}, 120 * len(model.requests))


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"evaluate": lambda *_: float("inf")}, "a finite number"),
        ({"evaluate": lambda *_: float("nan")}, "a finite number"),
        ({"evaluate": lambda *_: None}, "a finite number"),
        ({"evaluate": lambda *_: {"output": "no score"}}, "a dict with score"),
        ({"score_range": (10, 0)}, "higher_is_better=False"),
        ({"max_seconds": 0}, "above 0"),
        ({"cases": "cases.csv"}, "give a list"),
        ({"files": "Say it."}, "return the new text"),
        ({"text": "word"}, "exactly one of files and text"),
        ({"propose": lambda *_: "text"}, "path: text"),
        ({"propose": None}, "exactly one"),
        ({"files": {"../p": ""}}, "inside the source root"),
        ({"files": {}}, "empty"),
        ({"cases": []}, "add cases"),
        ({"cases": [Case("a", 1, 1), Case("b", 1, 2)]}, r"\(a\).*\(b\)|\(b\).*\(a\)"),
        ({"max_trials": 0}, "trials"),
    ],
)
def test_wrong_arguments(wrong, said):
    fine = {
        "files": {"p": ""},
        "cases": numbered(40),
        "evaluate": lambda *_: 0,
        "propose": lambda *_: {},
    }
    with pytest.raises(regraft.InputError, match=said):
        regraft.evolve(**fine | wrong)


def test_a_candidate_that_always_raises_scores_nothing_and_the_run_goes_on():
    world = World(
        lambda lines, _: ("good" in lines) / ("crash" not in lines), among_idle("crash", "good")
    )
    assert kept(world.evolve()) == {"good"}


@pytest.mark.parametrize("seed", range(4))
def test_retries_and_rare_flakes_do_not_cost_a_clear_gain(seed):
    world = World(
        lambda lines, n: 0.99 * (n % 5 < 2 + 2 * ("good" in lines)), among_idle("good"), seed
    )
    evaluate = world.evaluate
    world.evaluate = lambda files, case: (
        evaluate(files, case) if world.rng.random() > 0.02 else 1 / 0
    )
    assert world.evolve(numbered(600 if seed % 2 else 100)).promoted


@pytest.mark.parametrize("seed", range(3))
def test_a_flattering_development_score_does_not_shrink_the_test(seed):
    cases = numbered(40, lane="development") + numbered(400, start=40, lane="held-out")
    world = World(lambda lines, n: "edit" in lines and (n < 40 or n % 20 == 0), among_idle("edit"))
    assert world.evolve(cases, seed=seed).promoted


def test_a_run_is_not_resumed_with_another_evaluator(tmp_path):
    calls = count()

    def evaluate(files, case, model):
        if next(calls) == 150:
            raise KeyboardInterrupt
        return model == "a" and files["p"] == "new"

    def run(model):
        graded = partial(evaluate, model=model)
        return regraft.evolve(
            {"p": ""}, numbered(100), graded, lambda *_: {"p": "new"}, store=tmp_path
        )

    with pytest.raises(KeyboardInterrupt):
        run("a")
    result = run("b")
    assert result.best.effect is None
    assert result.warnings == ("run-1 stays unfinished, since what it was given has changed.",)


def test_a_merge_never_leaves_no_file():
    paths = iter("abab" * 9)
    result = regraft.evolve(
        {"a": "", "b": ""},
        numbered(60),
        lambda files, _: 0.9 - 0.4 * len(files),
        lambda *_: {next(paths): None},
    )
    assert len(result.files) == 1


@pytest.mark.slow
def test_a_search_that_finds_nothing_seldom_stakes_much(tmp_path):
    def left(seed):
        World(lambda *_: 0.5, idle(), seed).evolve(store=tmp_path / str(seed), max_trials=1000)
        return budget(tmp_path / str(seed)).left

    assert sum(left(seed) >= 0.05 * 5 / 6 - 1e-9 for seed in range(10)) >= 6


def test_the_result_counts_its_merges_and_does_not_call_its_cost_zero(tmp_path):
    result = pages.rules(tmp_path / "store", count=120)
    assert result.tried > len(result.candidates)
    assert f"tried {result.tried} candidates, of which `candidates` lists" in str(result)
    assert (result.spend["model_usd"], result.spend["unmetered"]) == (None, True)
    assert "unknown cost" in command.regraft("status", "--store", tmp_path / "store").stdout
