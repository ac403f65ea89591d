"""The optional parts of an installation, and the command that adds one."""

import shlex
import shutil
import sys
from importlib.metadata import requires
from importlib.util import find_spec

from regraft.errors import InputError


def require(extra: str, *modules: str, needed_by: str) -> None:
    """Raise InputError unless the extra's `modules` are installed. None of them is imported."""
    if not all(map(find_spec, modules)):
        raise InputError(
            f"{needed_by} needs the {extra} extra. Install it with: {install_command(extra)}"
        )


def install_command(extra: str) -> str:
    """Names the extra's own packages and this Python, so that it works from any folder.

    regraft is not on PyPI, so `pip install regraft[...]` might fetch a stranger's package. And an
    environment that uv made has no pip of its own.
    """
    listed = (line.partition("; ") for line in requires("regraft") or ())
    packages = [package for package, _, marker in listed if marker == f"extra == {extra!r}"]
    python = ("--python", sys.executable)
    words = ("uv", "pip", "install", *python) if shutil.which("uv") else ("pip", *python, "install")
    return shlex.join([*words, *packages])
