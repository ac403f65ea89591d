"""Proposes and races candidates; a run ends in one verdict."""
