"""What each level of autonomy allows, and what earns the next."""

import math

from regraft.wording import counted

OPEN_GROUPS: tuple[int, ...] = (4, 6, 8, 12, 12)  # the most under watch, at each level
KERNEL_LEVEL = 1
NETWORK_LEVEL = 3
MODEL_LEVEL = 4

# Days, the owner's turns and clean groups that it takes to leave each level.
NEEDED = ((7, 40, 10), (21, 150, 40), (30, 400, 100), (30, 400, 100))


def lacking(level: int, days: float, turns: int, clean_groups: int) -> list[str]:
    """What the next level still needs. The counts are since `level` was reached."""
    if not 0 <= level < len(NEEDED):
        raise ValueError(f"Only L0 to L{len(NEEDED) - 1} have a next level, not L{level}.")
    counts = zip(
        ("day", "turn", "clean group"), NEEDED[level], (days, turns, clean_groups), strict=True
    )
    gaps = [(noun, math.ceil(needed - count)) for noun, needed, count in counts]
    return [counted(gap, f"more {noun}") for noun, gap in gaps if gap > 0]
