"""Generations: a folder's driver, views, commands and settings, which are replaced as one.

A generation is a set of providers, each one Python file. Start at `live.py`, which keeps a
conversation on the active generation. `declarations.py` reads what providers declare and return,
and `instance.py` stores generations and calls their providers.
"""
