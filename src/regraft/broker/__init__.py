"""Runs the agent's own code, and stands between it and other tools or the model."""
