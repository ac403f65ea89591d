"""Scripts that run in an agent's job, where there is only the standard library."""
