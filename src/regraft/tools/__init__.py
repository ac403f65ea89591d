"""The tools that the agent writes: submitted, evolved and rolled back."""
