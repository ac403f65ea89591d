"""Projects to start from: the demos, and the configs that `init` writes.

`projects.py` copies out a demo. `starter.py` writes the config for a prompt or a program,
`agent_starter.py` for an agent, and `repair_starter.py` for the repair service.
"""
