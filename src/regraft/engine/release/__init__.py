"""Promotes, installs, runs and rolls back versions, and reports a store's status."""
