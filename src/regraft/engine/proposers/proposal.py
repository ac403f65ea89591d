"""The `Proposer` protocol, and the checks that every proposal must pass before it is tried."""

from collections import Counter
from dataclasses import dataclass
from itertools import starmap
from pathlib import PurePosixPath
from typing import Protocol

from regraft import canonical, files
from regraft.engine.edits import form, skills
from regraft.engine.edits.scope import RunDetails, Scope
from regraft.engine.plan import Plan
from regraft.engine.proposers.feedback import Feedback
from regraft.engine.run import Run
from regraft.errors import InputError
from regraft.files import Tree
from regraft.store import events
from regraft.store.snapshot import MAX_FILES, SKIPPED
from regraft.store.store import Store


class BadProposal(Exception):
    """This proposal cannot be tried. The next one may do better, so the run goes on."""


@dataclass(frozen=True)
class Proposal:
    files: Tree
    rationale: str


class Proposer(Protocol):
    name: str

    def propose(self, parent: Tree, feedback: Feedback, seed: int) -> Proposal: ...


def scope_of(plan: Plan, tree: Tree) -> Scope:
    is_skill = plan.target.skill_name(tree) is not None
    return Scope(plan.editable, plan.protected, skill=is_skill, extensions=plan.extensions)


def is_structured(plan: Plan, tree: Tree) -> bool:
    """Returns whether a merge of valid edits could break a part, a skill or a file's format."""
    skilled = not tree or any(PurePosixPath(path).name == skills.FILE for path in tree)
    scope = scope_of(plan, tree)
    editable = ((path, file) for path, file in tree.items() if scope.is_editable(path))
    return (
        plan.target.checks_files
        or skilled
        or scope.has_parts()
        or any(starmap(form.constrains, editable))
    )


def details_of(run: Run, store: Store) -> RunDetails:
    """Returns the ids that a proposal in this run may not add to the files."""

    def recorded(name: str) -> bool:
        record = store.record
        return bool(
            record.last(events.RUN_STARTED, subject=name) or record.subjects(events.SNAPSHOT, name)
        )

    # An id that is part of the task, such as the name of a function, may be mentioned.
    ids = (c.id for c in run.cases if c.id not in canonical.as_text([c.input, c.expected]))
    return RunDetails(ids, recorded)


def check(plan: Plan, parent: Tree, proposed: Tree, details: RunDetails | None = None) -> None:
    """Raises BadProposal for an edit that is empty, too large, or not allowed."""
    paths = files.changed(parent, proposed)
    for path in paths:
        _check_path(path)
    if all(_content(parent, path) == _content(proposed, path) for path in paths):
        raise BadProposal("it changes nothing")
    size = changed_bytes(parent, proposed)
    if size > plan.search.max_changed_bytes:
        raise BadProposal(
            f"it changes {size:,} bytes, and the limit is {plan.search.max_changed_bytes:,}"
        )
    if problem := (
        target_problem(plan, parent, proposed)
        or (parent.keys() != proposed.keys() and shape_problem(proposed))
        or (details or RunDetails()).problem(parent, proposed)
    ):
        raise BadProposal(problem)


def target_problem(plan: Plan, parent: Tree, proposed: Tree) -> str | None:
    """Returns why the target may not change in this way, or None.

    Merges are checked too, since edits that are each allowed can merge into one that is not.
    """
    scope = scope_of(plan, parent)
    for path in files.changed(parent, proposed):
        if problem := scope.problem(parent, proposed, path):
            return problem
    return (
        skill_problem(plan, parent, proposed)
        or form_problem(plan, parent, proposed)
        or plan.target.check(proposed)
    )


def form_problem(plan: Plan, parent: Tree, proposed: Tree) -> str | None:
    if not plan.target.keeps_format:
        return None
    for path in files.changed(parent, proposed):
        template = path in plan.target.prompt_files
        if problem := form.problem(path, parent.get(path), proposed.get(path), template=template):
            return problem
    return None


def skill_problem(plan: Plan, parent: Tree, proposed: Tree) -> str | None:
    """Returns what the edit breaks in any SKILL.md. Only a skill target may not delete its own."""
    own = plan.target.skill_name(parent)
    paths = {path for path in files.changed(parent, proposed) if path in proposed}
    for path in map(PurePosixPath, sorted(paths | {skills.FILE} if own else paths)):
        if path.name == skills.FILE:
            before, after = (
                {skills.FILE: tree[str(path)]} if str(path) in tree else {}
                for tree in (parent, proposed)
            )
            if harm := skills.harm(before, after, path.parent.name or own):
                return f"{path} would not load as it should: {harm}"
    return None


def shape_problem(tree: Tree) -> str | None:
    """Returns why these files could not be a folder that is worth running, or None."""
    if not 0 < len(tree) <= MAX_FILES:
        return f"it leaves {len(tree):,} files"
    folders = {str(folder) for path in tree for folder in PurePosixPath(path).parents}
    both = sorted(folders.intersection(tree))
    return f"{both[0]} would be both a file and a folder" if both else None


def changed_bytes(before: Tree, after: Tree) -> int:
    """Returns the edit's size: for each file, the bytes removed or added, whichever is more."""
    total = 0
    for path in files.changed(before, after):
        old, new = (Counter(_lines(tree, path)) for tree in (before, after))
        total += max(sum(len(line) for line in side.elements()) for side in (old - new, new - old))
    return total


def _lines(tree: Tree, path: str) -> list[bytes]:
    return tree[path].data.splitlines(keepends=True) if path in tree else []


def _content(tree: Tree, path: str) -> tuple[bytes, bool] | None:
    """Returns a file for comparison, ignoring line ends and blank lines at its end."""
    file = tree.get(path)
    return (file.data.replace(b"\r\n", b"\n").rstrip(), file.executable) if file else None


def _check_path(path: str) -> None:
    try:
        plain = files.relative(path)
    except InputError as error:
        raise BadProposal(str(error)) from None
    if plain != path or path == ".":
        raise BadProposal(f"{path} is not editable, as it is no plain path to a file")
    if files.looks_like_credential(path) or SKIPPED.intersection(path.split("/")):
        raise BadProposal(f"{path} is named like a credential or a tool's own folder")
