"""Edits of a target's files: what may change, what must be kept, and how edits merge."""
