"""Projects with a promoted version, and the commands that regraft prints."""

import re
import shlex

from tests.support.command import FAULTY, FIXED, answer, doubling_toml, edited_copy, regraft


def promoted(folder, config="regraft.toml", script=FIXED):
    """Gives the version of a doubling project with this script."""
    edited = edited_copy(folder, script, f"edited-{len(list(folder.iterdir()))}")
    result = answer("evolve", config, "--candidate", edited, "--auto-promote", cwd=folder)
    assert result["outcome"] == "promoted"
    return result["active"]


def installed(folder, *flags, top=""):
    """Makes a project whose fixed script is installed over its source. Gives the version."""
    folder.mkdir(parents=True)
    doubling_toml(folder, top=top)
    regraft("install", version := promoted(folder), "worker", *flags, cwd=folder)
    return version


def is_fixed(folder):
    return {FIXED: True, FAULTY: False}[(folder / "double.sh").read_text()]


def printed(text, command):
    """The words of each such command in an output."""
    found = re.findall(rf"regraft ({command}\b.*)", text)
    return [shlex.split(line, comments=True) for line in found]
