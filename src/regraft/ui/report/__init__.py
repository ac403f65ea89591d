"""One HTML file that says whether a change is better, how sure that is, and how to undo it.

`page.py` puts it together; each other module reads one part of it from the store. Nothing here
decides anything: verdicts are shown as they were recorded.
"""
