"""The chat as a terminal UI. It shows a conversation, and decides nothing.

Start at `app.py` for the layout and keys. `session.py` runs turns and commands in other threads,
whose updates reach `transcript.py` through `inbox.py`.
"""
