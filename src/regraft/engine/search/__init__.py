"""The search: proposes edits, tries them on development cases, and chooses one finalist.

It is best-arm identification under a budget of trials. An arm is a combination of edits to a base
version, and a Bayesian linear regression estimates each edit's effect from all the arms that
contain it. Start at `search.py`; it calls the others in about this order:

- `rounds`: the schedule of one search round, with its `round_budget` and its `last_phase`.
- `proposer_pool` and `briefing`: ask for the next edit, and choose the cases that the proposer
  sees.
- `bandit`: decides which arms get trials, and which one leads.
- `effects`: the regression.
- `scoreboard`: runs the arms' trials and keeps their scores.
- `verdict_reserve`: keeps trials and held-out cases for the verdict.
- `archive`: what earlier runs found.
"""
