"""The store: one folder with a project's versions, record, trials and spend.

Start at `store.py`. `events.py` lists what the record can hold, and `releases.py` is the only code
that changes which version is active.
"""
