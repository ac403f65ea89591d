"""Repairs a repository's recurring failures, by pull request.

Read `service.py` first: it is one pass, and has the step for each stage. `uses` and `grouping`
find a failure, `repairing` makes a tested branch for it, `delivery` has that merged, `adoption`
releases it, and `watching` rolls it back if later runs are worse.
"""
