"""Reads regraft.toml and evolution.json into one plan."""
