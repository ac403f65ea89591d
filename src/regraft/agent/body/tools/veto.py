from .. import root


def run(reason: str) -> str:
    """Roll back your newest change to yourself."""
    root.ask("veto", reason=reason)
    return "The root is rolling the change back."
