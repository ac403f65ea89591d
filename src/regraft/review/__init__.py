"""Reviews a repository, and learns lenses from what reviews miss.

Read `reviewing.py` first: it takes each file through the lenses (`reader`) and each lead through
the `verifier`. For learning, `queue.py` follows a miss from its capture to its lens, and
`learning.py` sets up the run that writes and judges that lens.
"""
