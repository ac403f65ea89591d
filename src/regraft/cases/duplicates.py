"""One case for each input.

A repeated input would count twice as evidence, or stand in two lanes and unseal a held-out case.
"""

from collections.abc import Iterable
from dataclasses import replace

from regraft import canonical
from regraft.cases.case import Case
from regraft.cases.rows import shown
from regraft.errors import InputError
from regraft.wording import counted

# A case, after the place where a person finds it.
Placed = tuple[str, Case]


def derived_id(key: str) -> str:
    """The id of a case that was given none. It comes from the input, so reordering keeps it."""
    return key[:12]


def merge(source: str, placed: Iterable[Placed]) -> tuple[list[Case], list[str]]:
    """The distinct cases in their first order, and a notice if any were merged."""
    cases: dict[str, Case] = {}
    first_place: dict[str, str] = {}
    first_with_id: dict[str, Placed] = {}
    first_with_lane: dict[str, Placed] = {}
    repeats: list[str] = []
    for place, case in placed:
        there, other = first_with_id.setdefault(case.id, (place, case))
        if other.key != case.key:
            raise InputError(
                f"{source}: {there} and {place} have the id {shown(case.id)} but different "
                "inputs; give each its own id"
            )
        if case.lane:
            there, other = first_with_lane.setdefault(case.key, (place, case))
            if other.lane != case.lane:
                raise InputError(
                    f"{source}: {there} and {place} have the same input in different lanes "
                    f"({other.lane} and {case.lane}); remove one"
                )
        there = first_place.setdefault(case.key, place)
        if (kept := cases.get(case.key)) is None:
            cases[case.key] = case
            continue
        if canonical.dumps(kept.expected) != canonical.dumps(case.expected):
            raise InputError(
                f"{source}: {there} and {place} have the same input but different answers "
                f"({shown(kept.expected)} and {shown(case.expected)}); correct or remove one, "
                "or make what tells them apart a part of the input"
            )
        if kept.digest != case.digest:
            raise InputError(
                f"{source}: {there} and {place} have the same input and workspace but different"
                " checks; join them in one command, or remove one"
            )
        cases[case.key] = _combined(kept, case)
        repeats.append(f"{place} repeats {there}")
    return list(cases.values()), [_notice(source, repeats)] if repeats else []


def _combined(kept: Case, repeat: Case) -> Case:
    return replace(
        kept,
        id=repeat.id if kept.id == derived_id(kept.key) else kept.id,
        lane=kept.lane or repeat.lane,
        guard=kept.guard or repeat.guard,
        slice=kept.slice or repeat.slice,
        group=kept.group or repeat.group,
    )


def _notice(source: str, repeats: list[str]) -> str:
    count = counted(len(repeats), "duplicate")
    examples = ", ".join(repeats[:3]) + (", ..." if repeats[3:] else "")
    return f"{source}: merged {count} with the same input and answer ({examples})"
