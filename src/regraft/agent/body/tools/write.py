from .. import files


def run(path: str, content: str) -> str:
    """Create or overwrite a file."""
    files.replace(files.resolve(path), content.encode())
    return f"Wrote {path}."
