"""One HTML file that says whether a change is better, how sure that is, and how to undo it.

`page.py` puts it together, from what the other modules read from the store. Nothing here decides
anything: verdicts are shown as they were recorded.
"""
