"""The tools that the built-in agent writes, each a target of its own. `regraft.broker` runs them.

Start at `catalogue.py`, which adds, lists and rolls them back. `evolving.py` sets up a run on one.

Runs the agent's own tools and providers, and stands between them and other tools or the model.

Start at `calls.py`, which enforces the capabilities and limits of one call. The three runtimes are
`scripts.py` (Python), `component.py` (WebAssembly) and `steps.py` (data alone).
"""
