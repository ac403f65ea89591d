"""The built-in agent, which rewrites itself.

`body` is the agent, and `kernel` takes its changes through the gates. Both are copied into the
store and run in sandboxes. `supervisor` controls them from outside, and is the place to start
reading. `tools`, `generations` and `notes` are what the agent adds to itself.
"""
