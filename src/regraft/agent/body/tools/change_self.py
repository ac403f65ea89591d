from .. import draft, root


def run(summary: str, wait: bool = True) -> str:
    """Only after editing your own source in $SELF: restart as that new version."""
    draft.save()
    version = root.ask("propose", summary=summary, wait=wait)["version"]
    return f"Proposed as version {version}. The supervisor will tell you how it ends."
