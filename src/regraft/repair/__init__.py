"""Repairs a repository's recurring failures, by pull request."""
