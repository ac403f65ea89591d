"""The `reversible` policy: a change needs no gain, only a way back. Use then watches it."""

from collections.abc import Mapping, Sequence

from regraft.files import within
from regraft.gates.comparison import Gate
from regraft.gates.sentinel import KERNEL_LEVEL, OPEN_GROUPS

# What the root must itself have seen to pass, whatever the kernel says.
PROBES = {"builds": "A1", "boots": "A2", "edits": "A3", "undoes": "A4"}


def scope(changed: Sequence[str], level: int) -> Gate:
    open_to_it = ["body", *["kernel"] * (level >= KERNEL_LEVEL)]
    if not changed:
        return Gate(name="A0", passed=False, reason="the draft is the same as the running version")
    if outside := [path for path in changed if not within(path, open_to_it)]:
        reason = f"at level {level} only {' and '.join(open_to_it)} may change, not {outside[0]}"
        return Gate(name="A0", passed=False, reason=reason)
    return Gate(name="A0", passed=True, reason="it changes only what its level allows")


def room(other_groups: int, level: int, free_mb: int, floor_mb: int) -> Gate:
    if other_groups >= OPEN_GROUPS[level]:
        reason = (
            f"{other_groups} changes are still being watched, which is the most at level {level};"
            " one closes after 20 turns or 72 hours"
        )
        return Gate(name="A5", passed=False, reason=reason)
    reason = f"the disk has {free_mb:,} MB free, and the floor is {floor_mb:,}"
    return Gate(name="A5", passed=free_mb >= floor_mb, reason=reason)


def probed(seen: Mapping[str, Gate]) -> list[Gate]:
    return [
        seen.get(probe) or Gate(name=name, passed=False, reason=f"the probe {probe} was not run")
        for probe, name in PROBES.items()
    ]
