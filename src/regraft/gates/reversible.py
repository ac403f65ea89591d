"""The `reversible` policy: a change to the built-in agent needs no gain, only a way back.

The sentinel then watches the change in use.
"""

from collections.abc import Mapping, Sequence

from regraft.files import within
from regraft.gates.autonomy import KERNEL_LEVEL, OPEN_GROUPS
from regraft.gates.comparison import Gate

# The probes that the supervisor itself must see pass, whatever the kernel reports, with their
# codes.
PROBES = {"builds": "A1", "boots": "A2", "edits": "A3", "undoes": "A4"}
# The codes are stored as the gates' names. Messages use these names instead.
CHECK_NAMES = {
    "A0": "scope",
    "A1": "build",
    "A2": "boot",
    "A3": "self-edit",
    "A4": "rollback",
    "A5": "capacity",
}


def scope(changed: Sequence[str], level: int) -> Gate:
    """Fails if nothing changed, or if a changed path is outside what the autonomy level allows."""
    allowed = ["body", "kernel"] if level >= KERNEL_LEVEL else ["body"]
    if not changed:
        return Gate(name="A0", passed=False, reason="the draft is the same as the running version")
    if outside := [path for path in changed if not within(path, allowed)]:
        reason = f"at level {level} only {' and '.join(allowed)} may change, not {outside[0]}"
        return Gate(name="A0", passed=False, reason=reason)
    return Gate(name="A0", passed=True, reason="it changes only what its level allows")


def room(other_groups: int, level: int, free_mb: int, floor_mb: int) -> Gate:
    """Fails if too many groups of changes are being watched, or if the disk is too full."""
    if other_groups >= OPEN_GROUPS[level]:
        reason = (
            f"{other_groups} changes are still being watched, which is the most at level {level};"
            " one closes after 20 turns or 72 hours"
        )
        return Gate(name="A5", passed=False, reason=reason)
    reason = f"the disk has {free_mb:,} MB free, and the floor is {floor_mb:,}"
    return Gate(name="A5", passed=free_mb >= floor_mb, reason=reason)


def probe_gates(seen: Mapping[str, Gate]) -> list[Gate]:
    """Returns the gate of each probe, from those `seen`. A probe that was not run fails."""
    return [
        seen.get(probe) or Gate(name=name, passed=False, reason=f"the probe {probe} was not run")
        for probe, name in PROBES.items()
    ]
