"""Small real projects to start from: the demos, and what `init` writes.

`projects.py` lays out a demo. `starter.py` writes the config for a prompt or a program, and the
two other starters write those for an agent and for the repair service.
"""
