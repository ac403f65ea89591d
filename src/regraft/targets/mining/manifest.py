"""The manifest of a folder: which of its files to read, and what their columns mean.

A manifest may have come with the folder, so it can set nothing else.
"""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.progress import Progress
from regraft.settings import Settings
from regraft.targets.config.promptfoo import sources

NAMES = ("regraft-source.yaml", "regraft-source.yml", "aworld-source.yaml", "aworld-source.yml")
AWORLD = "aworld.self_evolve.source_manifest.v1"

Role = Literal[
    "input",
    "expected",
    "chosen",
    "rejected",
    "answer",
    "score",
    "rank",
    "answer_a",
    "answer_b",
    "winner",
    "reason",
    "by",
]


class Join(Settings):
    """Adds to each row another folder's row with the same key. A side is `folder.column`."""

    left: str = Field(pattern=r"^[^.]+\..+")
    right: str = Field(pattern=r"^[^.]+\..+")


class Manifest(Settings):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    columns: dict[Role, str] = Field(default_factory=dict)
    scale: tuple[float, float] | None = None  # the worst score and the best
    joins: tuple[Join, ...] = ()
    # The share of a table's rows that may be unusable.
    most_skipped: float = Field(default=1, ge=0, le=1)

    @model_validator(mode="after")
    def _check_scale(self) -> Self:
        if self.scale and self.scale[0] == self.scale[1]:
            raise ValueError("scale needs the worst score and the best, such as [1, 5]")
        return self

    def selects(self, name: str) -> bool:
        return (not self.include or _matches(name, self.include)) and not _matches(
            name, self.exclude
        )


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    """Returns whether a pattern matches the file, or a folder that it is in."""
    forms = {
        form.removeprefix("./").rstrip("/")
        for one in patterns
        for form in (one, one.replace("**/", ""), one.removeprefix("**/"))
    }
    return any(fnmatchcase(name, form) or fnmatchcase(name, f"{form}/*") for form in forms)


def find(folder: Path) -> Path | None:
    return next(
        (p for name in NAMES if (p := folder / name).is_file() and not p.is_symlink()), None
    )


def read(path: Path, progress: Progress) -> Manifest:
    data = sources.table(sources.data(path), str(path))
    if data.get("schema_version") == AWORLD:
        data = _from_aworld(path, data, progress)
    return validated(Manifest, data, str(path))


def _from_aworld(path: Path, data: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """Translates AWorld's manifest. What has no counterpart is refused or reported."""
    assets, case, policy = (
        sources.table(data.get(name), f"{path}: {name}") for name in ("assets", "case", "policy")
    )
    unused = data.keys() - {"schema_version", "assets", "case", "policy", "joins"}
    if unknown := sorted(unused - {"semantics", "trajectory", "verification"}):
        raise InputError(f"{path}: regraft does not read {unknown[0]}; name the columns under case")
    if unused:
        progress.warn(
            f"{path}: not used: {', '.join(sorted(unused))}. A manifest only selects files and"
            " names columns."
        )
    columns = {}
    for role, name in (("input", "input"), ("expected", "expected_output")):
        given = case.get(name)
        if isinstance(given, dict) and given.get("transform", "identity") == "identity":
            given = given.get("from", given)
        if not isinstance(given, str | None):
            raise InputError(f"{path}: case.{name} may only name a field, as `from: record.{name}`")
        if given:
            columns[role] = given
    joins = [
        {side: sources.table(one, f"{path}: a join").get(side) for side in ("left", "right")}
        for one in sources.as_list(data.get("joins"))
    ]
    most = policy.get("allow_rejected_record_ratio", 0 if case else 1)
    return {**assets, "columns": columns, "joins": joins, "most_skipped": most}
