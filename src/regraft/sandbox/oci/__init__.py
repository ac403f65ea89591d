"""Runs each job in a fresh container, through the command line of Docker or Podman.

Read `sandbox` first. `streams` has the script that runs in the container, and reads its output.
"""
