"""Makes a client's edits into a candidate, within the editable paths."""

from collections.abc import Mapping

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
