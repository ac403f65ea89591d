"""Statistics, gates and policies. They are pure functions, with no I/O.

Start at `comparison`, which has the types that all gates read and return. The policies `proven`,
`thresholds` and `benchmark` judge a candidate by its trials, with the gates in `harm` and
`expense`.

Other modules judge a change in daily use: `sentinel` the built-in agent's changes and tools,
`predictions` its notes, and `matched` a repair.
"""
