"""Lenses, the leads that they find, and how a model is asked for them."""
