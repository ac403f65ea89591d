"""Makes cases from agents' logs and from documents.

For logs, start with `survey.py`: it splits them into episodes (`episodes.py`) and finds the skills
that cause trouble. `mining.py` then makes a case of each episode, and `drain.py` does all that for
the logs that the hook has queued. For documents, start with `documents.py`.

Both add to the mined file (`mined_file.py`), whose cases count once a person has approved them.
"""
