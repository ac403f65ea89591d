"""Makes a client's edits into a candidate, within the editable paths."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from regraft.files import File, Tree
from regraft.mcp_server.grant import Grant, Refusal, caseless
from regraft.search import proposal
from regraft.search.proposal import BadProposal


def candidate(grant: Grant, baseline: Tree, edits: Mapping[str, str | None] | None) -> Tree:
    """With no edits, the source as it now stands."""
    project = grant.project
    if edits is None:
        assert project.source, "every config names one"
        with caseless():
            tree = project.source.read(project.private)
    else:
        _check_new_paths(project.source.root if project.source else Path(), baseline, edits)
        tree = {path: file for path, file in baseline.items() if path not in edits} | {
            path: File(text.encode(), path in baseline and baseline[path].executable)
            for path, text in edits.items()
            if text is not None
        }
    try:
        # Without the run's details: a refusal that costs nothing would confirm a guessed case id.
        proposal.check(project.plan, baseline, tree)
    except BadProposal as problem:
        raise Refusal(f"this candidate cannot be tried: {problem}") from None
    return tree


def _check_new_paths(root: Path, baseline: Tree, edits: Iterable[str]) -> None:
    """A path from the project's top would pass for a new file, and waste a verdict."""
    for path in edits:
        for meant in baseline if path not in baseline else ():
            if f"/{(root / meant).as_posix()}".endswith(f"/{path}"):
                raise Refusal(f"paths start at the source root, so write {meant} for {path}")
