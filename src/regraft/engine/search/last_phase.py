"""The last phase of a search round, which settles the leader once the proposals are over."""

import math
from collections.abc import Callable
from statistics import fmean

from regraft.engine.search.bandit import BATCH, Bandit
from regraft.engine.search.round_budget import TRIALS_AN_EDIT, RoundBudget
from regraft.engine.search.scoreboard import FIRST_CASES, Arm
from regraft.engine.trials.pairing import length
from regraft.gates.likely import MOST_CHANCE

STEPS = 8  # in which the last phase spends its trials
LEAST_CHANCE_TO_CONFIRM = 0.3  # the chance of a gain below which `confirm` adds no more trials

# `prune` tries the leader without an edit that is this share of its length. The edit goes if its
# gain is under `NOT_WORTH_ITS_LENGTH`, and known within `KNOWN_TO_PRUNE`.
LONG_EDIT, NOT_WORTH_ITS_LENGTH, KNOWN_TO_PRUNE = 0.25, 0.01, 0.02
MOST_PRUNED = 3


def merge(bandit: Bandit, budget: RoundBudget, replan: Callable[[], None]) -> None:
    """Spends the spare trials on Thompson sampling, and then confirms the best merge."""
    for steps in range(STEPS, 0, -1):
        if not bandit.explore((budget.spare - 2 * budget.confirming) // steps):
            break
        if steps == STEPS // 2:
            # Check the leader halfway. A clear one needs a smaller test, which frees trials, and a
            # flawed one can still be replaced.
            bandit.update_leader(budget.confirming, min(2 * budget.confirming, budget.left // 3))
            replan()
    bandit.update_leader(budget.confirming, budget.spare)


def duel(bandit: Bandit, budget: RoundBudget) -> None:
    """Compares the leader with its closest rival, for as long as that could change which leads."""
    board, plan = bandit.board, bandit.board.runner.run.plan
    batch = max(4, min(2 * BATCH, budget.left // STEPS))
    if not (merged := bandit.best_merge()).trial_count and merged.edits:
        bandit.duel(merged, bandit.leading, batch, min(2 * batch, budget.spare // 3), 1)
    finished: set[tuple[Arm, Arm]] = set()
    bandit.update_leader()
    while bandit.leader and plan.goal == "score" and budget.spare > 1:
        leader = bandit.leader.arm
        if not (rival := bandit.rival(leader, {b for a, b in finished if a is leader})):
            break
        if not board.run_pair(leader, rival, min(batch, budget.spare)):
            finished.add((leader, rival))
        bandit.update_leader()
    if plan.keeps_solved or board.guards:
        bandit.update_leader(budget.confirming if plan.keeps_solved else 0, budget.left)


def prune(bandit: Bandit, budget: RoundBudget, replan: Callable[[], None]) -> None:
    """Drops the leader's long edits, such as examples, if it does as well without them.

    The model takes effects to add up, so it credits an edit that helped only until a better one
    came. This runs only on trials that the search would not otherwise use.
    """
    board, tried = bandit.board, set[int]()
    for _ in range(MOST_PRUNED if len(board.cases) >= 1 / KNOWN_TO_PRUNE else 0):
        leader = bandit.leading
        added = {e: len(board.edit_set.edits[e].summary) for e in sorted(leader.edits - tried)}
        edit, most = max(added, key=added.__getitem__, default=0), length(leader.version)
        if len(leader.edits) < 2 or added.get(edit, 0) < LONG_EDIT * most:
            return
        tried.add(edit)
        shorter = bandit.without(leader, edit)
        if not shorter or length(shorter.version) > (1 - LONG_EDIT) * most:
            continue
        wanted = 2 * min(len(board.cases), 2 * TRIALS_AN_EDIT)
        budget.extra += wanted
        replan()
        if budget.spare < wanted:
            return
        board.run_pair(shorter, leader, wanted)
        changes = leader.differences(shorter)
        # One extra case that differs keeps a few that agree from looking certain.
        is_known = math.hypot(*changes, 1) <= KNOWN_TO_PRUNE * len(changes)
        bandit.winner = shorter if is_known and fmean(changes) < NOT_WORTH_ITS_LENGTH else leader
        bandit.update_leader()


def confirm(bandit: Bandit, budget: RoundBudget) -> None:
    """Runs the leader and the base on the same cases.

    If no case is held out, these trials are the only evidence, so it goes on while the gain is in
    doubt.
    """
    board, run = bandit.board, bandit.board.runner.run
    for _ in range(STEPS):
        if not bandit.ahead:
            return
        leader, left = bandit.leading, budget.left
        compared = len(leader.differences(board.base))
        wanted = min(FIRST_CASES, len(leader.trials)) - compared
        if left and not run.has_held_out:
            chance = bandit.belief(leader).above(-run.plan.allowed_loss)
            # The size of the gain is best estimated from every case.
            incomplete = compared < len(board.cases) - len(leader.example_cases)
            if chance > LEAST_CHANCE_TO_CONFIRM and (incomplete or chance < MOST_CHANCE):
                wanted = max(wanted, left // 3, BATCH // 2)
        if not board.run_pair(leader, board.base, min(wanted, left)):
            return
        bandit.update_leader()
