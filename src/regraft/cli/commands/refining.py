"""What the built-in agent learns from use."""


def refine() -> None:
    """Learn notes from conversations."""
