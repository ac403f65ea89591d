"""A coding agent that can change itself. It runs on the standard library alone: see SELF.md."""
