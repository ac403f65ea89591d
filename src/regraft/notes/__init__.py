"""What the agent learns from use: notes, from candidate to evidence and back."""
