"""Notes: short texts that the built-in agent learns from use, each a target of its own.

Start at `notebook.py`, which holds a note's life on the record. `proposing.py` makes candidates,
`evidence.py` lets them become active, `briefing.py` puts them in a prompt, and `use.py`
checks their predictions.
"""
