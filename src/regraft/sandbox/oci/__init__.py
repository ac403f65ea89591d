"""Runs each job in a fresh container, through the command line of Docker or Podman.

Read `sandbox` first. `script` is what runs in the container, and `output` reads what it prints.
"""
