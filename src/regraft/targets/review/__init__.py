"""Reviews a repository's code, and learns new lenses from the faults that reviews miss.

A lens (`lens.py`) describes one kind of fault, and a lead (`leads.py`) is a fault that a review
reports. Start with `reviewing.py`, which applies each lens to each file and has each lead verified.

For learning, `queue.py` follows a miss from its capture to its lens, and `learning.py` sets up the
run that writes and judges that lens. Reviews and those trials both ask the model through
`asking.py`, so a lens is tested as it will be used.
"""
