"""Lenses, the leads that they find, and how a model is asked for them.

Reviews and the trials of a new lens share this, so a lens is tested as it will be used. Read
`lens.py` first, then `asking.py`.
"""
