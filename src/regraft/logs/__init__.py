"""Reads agents' logs into trajectories, which are redacted, bounded, and count each token once."""

from regraft.logs.reader import read

__all__ = ["read"]
