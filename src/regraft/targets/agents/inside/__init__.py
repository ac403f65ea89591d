"""Scripts that run inside an agent's sandbox, where only the standard library is available.

`stand_in_root.py` stands in for the supervisor in trials of the built-in agent. Its whole text is
part of those trials' command, so any edit to it, even of a comment, changes their version ids.
"""
