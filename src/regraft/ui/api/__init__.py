"""The Python call: the same pipeline, with the caller's own functions in it."""
