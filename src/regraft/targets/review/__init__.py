"""Reviews a repository, and learns lenses from what reviews miss.

Read `reviewing.py` first: it takes each file through the lenses (`reader`) and each lead through
the `verifier`. For learning, `queue.py` follows a miss from its capture to its lens, and
`learning.py` sets up the run that writes and judges that lens.

Lenses, the leads that they find, and how a model is asked for them.

Reviews and the trials of a new lens share this, so a lens is tested as it will be used. Read
`lens.py` first, then `asking.py`.
"""
