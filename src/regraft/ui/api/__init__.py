"""The Python API, `regraft.evolve`: the usual pipeline, with the caller's own functions in it."""
