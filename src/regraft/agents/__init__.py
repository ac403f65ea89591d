"""Runs an agent that people already use, unmodified, as a job that reaches only the gateway."""

from regraft.agents.jobs import DEFAULT_LIMITS, job_for, programs_for
from regraft.agents.preset import Traits
from regraft.agents.presets import PRESETS, check, fingerprint, installed, traits
from regraft.agents.settings import Agent, Probe, Service

__all__ = [
    "DEFAULT_LIMITS",
    "PRESETS",
    "Agent",
    "Probe",
    "Service",
    "Traits",
    "check",
    "fingerprint",
    "installed",
    "job_for",
    "programs_for",
    "traits",
]
