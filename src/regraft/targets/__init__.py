"""The kinds of target. Each implements `engine.target.Target`, all that the engine knows of it.

    prompt.py    a prompt that is sent to a model
    program.py   a program that runs in a sandbox
    callback.py  files that a Python caller's own `evaluate` function runs
    plugin.py    a kind that an installed plug-in provides
    agents/      a skill or instructions for an agent such as Claude Code
    review/      the lenses of a code review, and the review that uses them
    repair/      a repository's source, and the service that repairs it

Two packages prepare a run:

    config/      reads regraft.toml and evolution.json, and builds the target that they describe
    mining/      makes cases from agents' logs and from documents
"""
