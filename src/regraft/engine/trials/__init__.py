"""Runs a version on a case, and grades it."""
