"""Statistics and policies: pure functions of trials.

Whether a change does harm in daily use: pure functions of what was recorded.

Start at `facts.py` for the inputs, and then `sentinel.py`, which judges changes to the built-in
agent. `predictions.py` judges its notes, `capabilities.py` its tools, and `matched.py` a repair.
"""
