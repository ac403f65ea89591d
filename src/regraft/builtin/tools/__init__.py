"""The tools that the built-in agent writes, each a target of its own. `regraft.broker` runs them.

Start at `catalogue.py`, which adds, lists and rolls them back. `evolving.py` sets up a run on one.
"""
