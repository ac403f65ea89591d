"""The pipeline: propose candidates, run trials, reach a verdict, and release.

Start at `evolve.py`, which takes one run through it. The engine knows a kind of target only through
`target.py`, and a policy only through `policies.py`.
"""
