"""A proposer that a plug-in provides. It is told what any other is, and held to the same bounds."""

from copy import deepcopy

from regraft import installed, plugins
from regraft.canonical import clip, encodable
from regraft.config.plan import Search
from regraft.files import File, Tree
from regraft.search.feedback import Feedback
from regraft.search.proposal import BadProposal, Proposal

RATIONALE_CHARACTERS = 600


class Plugged:
    def __init__(self, name: str, search: Search) -> None:
        self.name = name
        self._plugin = installed.find("proposer", name)
        options = deepcopy(search.options.get(self._plugin.name))
        self._proposer: plugins.Proposer = self._plugin.make(options)

    def propose(self, parent: Tree, feedback: Feedback, seed: int) -> Proposal:
        texts = {path: file.data.decode(errors="surrogateescape") for path, file in parent.items()}
        with self._plugin.running():
            # A copy, since the feedback holds the very inputs and answers of the cases.
            made = self._proposer.propose(texts, deepcopy(feedback), seed)
            if made is not None:
                return _applied(parent, made)
        raise BadProposal("it proposed nothing")


def _applied(parent: Tree, made: plugins.Proposal) -> Proposal:
    if not isinstance(made, plugins.Proposal):
        raise TypeError(f"it gave a {type(made).__name__}, not a regraft.plugins.Proposal")
    tree = dict(parent)
    for path, text in made.edits.items():
        if not isinstance(path, str) or not isinstance(text, str | None):
            raise TypeError("its edits must map paths to text or None")
        before = tree.pop(path, File(b""))
        if text is not None:
            tree[path] = File(text.encode(errors="surrogateescape"), before.executable)
    return Proposal(tree, encodable(clip(str(made.rationale), RATIONALE_CHARACTERS)))
