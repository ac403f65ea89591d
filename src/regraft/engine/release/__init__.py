"""Canary, promote, pin, install and roll back."""
