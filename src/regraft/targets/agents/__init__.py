"""Runs an agent that people already use, unmodified, as a job that reaches only the gateway.

Read `jobs` first. `preset` says what regraft must know of a kind of agent, each kind has a module,
and `presets` lists them. `settings` is what a config says of the agent.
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
