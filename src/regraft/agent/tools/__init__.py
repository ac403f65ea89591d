"""The tools that the built-in agent writes for itself. Each is a target of its own.

`catalogue.py` adds, lists and rolls back tools, and `target.py` sets up a run that evolves one.
`broker.py` runs a tool or a generation's provider, and enforces its capabilities and limits. The
three runtimes are `program.py` (Python), `wasm.py` (WebAssembly) and `steps.py` (data only).
"""
