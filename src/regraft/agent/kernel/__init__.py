"""Takes each change through the gates, and swaps it in. The agent may rewrite it from level 1."""
