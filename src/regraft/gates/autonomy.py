"""What each level of the built-in agent's autonomy allows, and what earns the next."""

import math

from regraft.wording import counted

# Each autonomy level is named for what it adds to the level below.
LEVEL_NAMES = (
    "body changes",
    "kernel changes",
    "more changes at once",
    "remembered hosts",
    "choice of model",
)
OPEN_GROUPS: tuple[int, ...] = (4, 6, 8, 12, 12)  # the most groups under watch, at each level
KERNEL_LEVEL = 1
NETWORK_LEVEL = 3
MODEL_LEVEL = 4

# The days, owner's turns and surviving groups that it takes to leave each level.
LEVEL_REQUIREMENTS = ((7, 40, 10), (21, 150, 40), (30, 400, 100), (30, 400, 100))


def missing_for_next_level(level: int, days: float, turns: int, clean_groups: int) -> list[str]:
    """Returns what the agent still needs for the next level, such as "3 more days".

    The counts are those since `level` was reached.
    """
    if not 0 <= level < len(LEVEL_REQUIREMENTS):
        raise ValueError(
            f"Only levels 0 to {len(LEVEL_REQUIREMENTS) - 1} have a next level, not level {level}."
        )
    counts = zip(
        ("day", "turn", "clean group"),
        LEVEL_REQUIREMENTS[level],
        (days, turns, clean_groups),
        strict=True,
    )
    gaps = [(noun, math.ceil(needed - count)) for noun, needed, count in counts]
    return [counted(gap, f"more {noun}") for noun, gap in gaps if gap > 0]
