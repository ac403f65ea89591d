"""Generations: a folder's driver, views, commands and settings, replaced as one.

Start at `live.py`, which keeps a conversation on the active generation. `graph.py` reads what the
providers declare, `instance.py` calls them, and `folder.py` is their part of the record.
"""
