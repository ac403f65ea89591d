from .. import root


def run(reason: str) -> str:
    """Roll back your newest change to yourself."""
    root.ask("veto", reason=reason)
    return "The supervisor is rolling the change back."
