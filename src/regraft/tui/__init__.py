"""The chat as a terminal UI."""
