"""The kinds of target. Each implements `Target`, which is all that the engine knows of it."""
