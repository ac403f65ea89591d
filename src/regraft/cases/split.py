"""Assigns each case to a lane."""

from collections.abc import Collection, Mapping, Sequence

from regraft import canonical
from regraft.cases import likeness
from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Case, Lane

HELD_OUT_SHARE = 0.6


def draw(case: Case, salt: str) -> float:
    """Returns a number in [0, 1) that depends only on the case's input and the salt."""
    return int(canonical.sha256(f"{salt}:{case.key}".encode())[:13], 16) / 16**13


def split(
    cases: Sequence[Case],
    seed: int = 0,
    held_out_share: float | None = None,
    earlier: Mapping[str, str] | None = None,
) -> list[Case]:
    """Returns the cases with their lanes, which survive growing, sorting or renaming the file.

    `earlier` holds the lanes that a store has used, by case key. They outlast a change of seed, and
    a case that was ever shown to a proposer or a person is never held out again.
    """

    def lane(case: Case) -> Lane:
        before = (earlier or {}).get(case.key)
        if case.lane == HELD_OUT and before == DEVELOPMENT:
            return DEVELOPMENT
        if case.lane:
            return case.lane
        # A user who marks a guard wants to know when it fails, which a held-out lane would not
        # show.
        if case.guard or before == DEVELOPMENT:
            return DEVELOPMENT
        if before == HELD_OUT or draw(case, f"split {seed}") < (held_out_share or HELD_OUT_SHARE):
            return HELD_OUT
        return DEVELOPMENT

    placed = [case.moved_to(lane(case)) for case in likeness.grouped(cases)]
    settled = {*(earlier or ()), *(case.key for case in cases if case.lane or case.guard)}
    shared = _group_lanes(placed, settled)
    return [
        case.moved_to(shared[case.group]) if case.group and case.lane != NEGATIVE_CONTROL else case
        for case in placed
    ]


def _group_lanes(cases: Sequence[Case], settled: Collection[str]) -> dict[str, Lane]:
    """Returns each group's lane.

    A group is in development if any settled member is. With no settled member, the draw of one
    member decides.
    """

    def precedence(case: Case) -> tuple[bool, bool, str]:
        return case.key in settled, case.key in settled and case.lane == DEVELOPMENT, case.key

    members = [case for case in cases if case.group and case.lane != NEGATIVE_CONTROL]
    return {c.group: c.lane for c in sorted(members, key=precedence) if c.group and c.lane}


def one_of_each_group(cases: Sequence[Case]) -> list[Case]:
    """Keeps one case of each group, since cases that pass or fail together count as one."""
    chosen = {case.group: case.key for case in sorted(cases, key=lambda case: case.key)}
    return [case for case in cases if not case.group or chosen[case.group] == case.key]


def in_lane(cases: Sequence[Case], lane: Lane) -> list[Case]:
    return [case for case in cases if case.lane == lane]
