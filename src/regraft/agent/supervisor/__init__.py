"""The fixed supervisor of the built-in agent: it runs, records, stops and rolls back that agent.

Start at `conversation.py`, which takes one turn. `body_runner.py` keeps a body running for it, and
`dialogue.py` answers that body's requests. A change to the agent goes through `swap.py` and is then
judged in use by `watch.py`. `switches.py` is stop, panic and undo.
"""
