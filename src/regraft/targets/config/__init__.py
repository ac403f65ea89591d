"""Reads a regraft.toml or an evolution.json into the engine's `Project`.

`load.py` is the entry point. regraft.toml is defined in `tables.py`, and read by `setup.py` (its
paths and target) and `toml_form.py` (the rest). evolution.json is all in `json_form.py`.
`schema.py` and `meanings.py` make the JSON Schemas for editors.
"""
