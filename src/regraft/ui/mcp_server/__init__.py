"""Serves one project over MCP. A client may start runs and read results, but release nothing.

`tools.py` has the tools, `grant.py` what the person has allowed, and `views.py` what a client may
read. Each run is a process of its own (`worker.py`), which `running.py` starts and stops.
"""
