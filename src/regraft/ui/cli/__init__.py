"""Talks to people. No decisions are made here."""
