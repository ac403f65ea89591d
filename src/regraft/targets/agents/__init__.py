"""Runs an existing agent, unmodified, in a sandbox that can reach only the gateway.

`target.py` is the engine's `Target`. It calls `replay.py` for each trial, which gets its sandbox
job from `jobs.py`. Each supported agent has a module with its preset, and `presets.py` lists them.
`workspaces.py` gives each job git and the project's packages, `images.py` a task's container, and
`readiness.py` tries the checks before a run.
`stand_ins.py` adds what serves a case's exchanges, and `matchers.py` runs its matcher.
`settings.py` holds the config's [agent] table and the types that presets use.
"""

from regraft.targets.agents.jobs import DEFAULT_LIMITS, job_for, programs_for
from regraft.targets.agents.presets import PRESETS, check, fingerprint, installed, traits
from regraft.targets.agents.settings import Agent, Service, Traits

__all__ = [
    "DEFAULT_LIMITS",
    "PRESETS",
    "Agent",
    "Service",
    "Traits",
    "check",
    "fingerprint",
    "installed",
    "job_for",
    "programs_for",
    "traits",
]
