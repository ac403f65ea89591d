"""Reviews a repository, and learns lenses from what reviews miss."""
