"""Forecasts, before anything is spent, what a run may cost and the smallest gain it can prove.

The baseline's first trials then correct the estimates.
"""

import math
from dataclasses import asdict, dataclass, replace
from statistics import fmean

from regraft.cases.case import DEVELOPMENT, NEGATIVE_CONTROL
from regraft.cases.split import in_lane, one_of_each_group
from regraft.engine.grading.rubrics import questions
from regraft.engine.plan import JudgeGrader
from regraft.engine.policies import policy_for
from regraft.engine.proof import PilotEstimate
from regraft.engine.run import Run, caps
from regraft.engine.search import climb, rounds, verdict_reserve
from regraft.engine.search.round_budget import worthwhile
from regraft.engine.search.search import EDITS_A_ROUND, proposals
from regraft.engine.trials.pairing import is_noisy
from regraft.engine.trials.runner import SEARCH, TrialRunner
from regraft.files import Tree
from regraft.models import meter
from regraft.models.messages import Usage
from regraft.store.store import Store

BYTES_A_TOKEN = 4
FEEDBACK_TOKENS = 1000
FEWEST_SEARCH_TRIALS = 12
STEADY_TRIALS_AN_EDIT = 40  # what a search spends on one, if a case always gets the same score
LONGER_CANDIDATES = 1.2  # a candidate's trial against the baseline's, in cost
# A guess at one grade by a judge.
JUDGEMENT, JUDGEMENT_OF_A_TRACE = Usage(1500, 100), Usage(6000, 300)
JUDGE_CALLS, JUDGE_CHECKS = 1.1, 45  # calls for each trial, and for a run's checks of the judge
REGRADED = 16  # more calls for those checks, where a trial's score is not the judge's alone


@dataclass(frozen=True)
class Forecast:
    """What a run is expected to do and cost. The first three fields count cases."""

    development: int
    held_out: int
    negative_controls: int
    # `prove` if it aims for a proof, `choose` if no gain could be proven, or `see` if the search
    # will show which. On one problem it is `measure`.
    aim: str
    goal: str
    spare: int  # held-out cases that the search uses unless it aims to prove
    proposals: int  # at most
    trials: int  # at most: the run plans within this
    expected_trials: int
    fewest_trials: int  # that could end in a verdict
    model_usd: float | None  # if it takes the most trials
    expected_model_usd: float | None
    model_usd_limit: float  # of the run
    level: float | None  # None under `thresholds`
    # The gain that would be proven four times in five, without and with noise. None if none could
    # be.
    smallest_gain: float | None
    smallest_noisy_gain: float | None


@dataclass(frozen=True)
class Corrected(Forecast):
    """A forecast that the baseline's first trials have corrected."""

    early_trials: int  # if an early candidate solves every case, which ends the search


def forecast(
    store: Store, run: Run, files: Tree, *, given_proposer: bool = False, steady: bool = False
) -> Forecast:
    """Returns the run's forecast.

    `given_proposer` is whether a Python function proposes. `steady` is whether each case is known
    to get the same score every time.
    """
    plan, cases = run.plan, run.cases
    limit = plan.budget.trials or math.inf
    development = len(in_lane(cases, DEVELOPMENT))
    policy, room = policy_for(store, plan, cases), verdict_reserve.VERDICT_SHARE * limit
    edits = proposals(run) if plan.search.proposers or given_proposer else 1
    if plan.is_one_problem:
        aim = "measure"
    elif verdict_reserve.can_prove_nothing(policy, limit) and policy.level is not None:
        aim = "choose"
    elif not run.spare or verdict_reserve.can_prove_typical_gain(policy, limit):
        aim = "prove"
    else:
        aim = "see"
    usable = development if aim == "prove" else development + len(run.spare)
    in_play = min(usable, rounds.MOST_CASES)
    searching = worthwhile(in_play, edits, noisy=True)
    expected = int(min(limit, policy.trials_needed(PilotEstimate(), room) + searching))
    # Each search round tries its own base, and the first also tries the archive.
    search_rounds = math.ceil(edits / EDITS_A_ROUND)
    longest = worthwhile(in_play, edits + plan.search.archive, noisy=True)
    longest += (search_rounds - 1) * worthwhile(in_play, 0, noisy=True)
    trials = int(min(limit, max(expected, policy.most_trials() + longest + FEWEST_SEARCH_TRIALS)))
    fewest = policy.fewest_trials() + FEWEST_SEARCH_TRIALS
    if steady:
        searching = in_play + edits * min(in_play, STEADY_TRIALS_AN_EDIT)
        expected = min(expected, policy.trials_needed(PilotEstimate(noise=0), room) + searching)
    if plan.is_one_problem:
        searching = climb.most_trials(edits + plan.search.archive)
        trials = int(min(limit, policy.most_trials() + searching))
        fewest = policy.fewest_trials() + climb.BASELINE_TRIALS + 2
        expected = min(trials, fewest + 2 * (edits - 1))
    plain, noisy = (policy.smallest_gain(noise, room) for noise in (0.0, PilotEstimate().noise))
    each = plan.target.trial_usd(files, cases)
    return Forecast(
        development=development,
        held_out=policy.held_out,
        negative_controls=len(in_lane(cases, NEGATIVE_CONTROL)),
        aim=aim,
        goal=plan.goal,
        spare=len(one_of_each_group([case for case in cases if case.key in run.spare])),
        proposals=edits,
        trials=trials,
        expected_trials=expected,
        fewest_trials=fewest,
        model_usd=_model_usd(run, files, trials, each),
        expected_model_usd=_model_usd(run, files, expected, each),
        model_usd_limit=caps(plan)["model_usd"],
        level=policy.level,
        smallest_gain=plain,
        smallest_noisy_gain=noisy and plain and max(noisy, plain),
    )


def corrected(runner: TrialRunner, files: Tree, *, given_proposer: bool = False) -> Corrected:
    """Returns the forecast with the cost and the noise of the baseline's trials so far."""
    run = runner.run
    by_case = runner.finished(run.baseline, SEARCH).values()
    steady = any(own[1:] for own in by_case) and not is_noisy(runner, run.baseline)
    found = forecast(runner.store, run, files, given_proposer=given_proposer, steady=steady)
    expected = int(min(found.expected_trials, runner.most_trials))
    each = meter.mean_cost([trial.model_usd for own in by_case for trial in own])
    each = each and LONGER_CANDIDATES * each
    found = replace(
        found,
        expected_trials=expected,
        model_usd=_model_usd(run, files, found.trials, each),
        expected_model_usd=_model_usd(run, files, expected, each),
    )
    return Corrected(**asdict(found), early_trials=_early_trials(runner, found))


def _early_trials(runner: TrialRunner, found: Forecast) -> int:
    """Estimates the run's trials if one of its first candidates solves every case."""
    run, plan = runner.run, runner.run.plan
    by_case = runner.finished(run.baseline, SEARCH).values()
    scores = [trial.score or 0 for own in by_case for trial in own]
    if plan.goal != "score" or plan.is_one_problem or not scores:
        return found.expected_trials
    cases = min(found.development + found.spare * (found.aim == "choose"), rounds.MOST_CASES)
    room = verdict_reserve.VERDICT_SHARE * (plan.budget.trials or math.inf)
    gain = PilotEstimate(min(0.98, max(0.03, 1 - fmean(scores))), noise=0)
    verdict = policy_for(runner.store, plan, run.cases).trials_needed(gain, room)
    return len(scores) + cases + verdict


def _model_usd(run: Run, files: Tree, trials: int, trial_usd: float | None) -> float | None:
    """Estimates what a run of this many trials spends on models, or None if a price is unknown."""
    plan = run.plan
    source = sum(len(file.data) for file in files.values()) // BYTES_A_TOKEN
    costs = [(trial_usd, trials)]
    if plan.judge_model and run.is_judged:
        asked = [len(questions(plan, case)) for case in run.cases]
        checks = JUDGE_CHECKS if isinstance(plan.grader, JudgeGrader) else JUDGE_CHECKS + REGRADED
        calls = int(JUDGE_CALLS * (sum(asked) / len(asked)) * trials) + checks * max(asked)
        usage = JUDGEMENT_OF_A_TRACE if plan.target.has_replays else JUDGEMENT
        costs.append((meter.expected_cost(plan.judge_model, usage), calls))
    if plan.model and "reflect" in plan.search.proposers:
        usage = Usage(source + FEEDBACK_TOKENS, min(source + 300, plan.model.max_output_tokens))
        costs.append((meter.expected_cost(plan.model, usage), proposals(run)))
    if any(each is None for each, _ in costs):
        return None
    return sum((each or 0) * count for each, count in costs)
