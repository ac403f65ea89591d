from .. import root


def run(name: str) -> str:
    """Switch to another of the owner's models."""
    root.ask("choose_model", name=name)
    return f"{name} takes over from the next turn."
