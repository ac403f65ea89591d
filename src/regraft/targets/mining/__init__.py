"""Turns logs and documents into cases, and a choice of target.

For logs, read `survey.py` first: it cuts them into `episodes` and finds the skill to `blame`, and
`mining` then makes the cases. For documents, read `ingest.py`. Both add to the `mined_file`, whose
cases count once a person has approved them.
"""
