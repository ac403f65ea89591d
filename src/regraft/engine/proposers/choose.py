"""Builds the proposers that a plan names, including those of plug-ins."""

from copy import deepcopy

from regraft import installed, plugins
from regraft.canonical import clip, encodable
from regraft.engine.plan import Search
from regraft.engine.project import RunConsent
from regraft.engine.proposers.command import CommandProposer
from regraft.engine.proposers.examples import ExamplesProposer
from regraft.engine.proposers.feedback import Feedback
from regraft.engine.proposers.proposal import BadProposal, Proposal, Proposer
from regraft.engine.proposers.reflect import ReflectProposer
from regraft.engine.search.search import development_sample
from regraft.engine.trials.runner import TrialRunner
from regraft.files import File, Tree, as_texts
from regraft.installed import PREFIX

RATIONALE_CHARACTERS = 600


class PluginProposer:
    """A plug-in's proposer. It gets the same feedback as any other, and has the same limits."""

    def __init__(self, name: str, search: Search) -> None:
        self.name = name
        self._plugin = installed.find("proposer", name)
        options = deepcopy(search.options.get(self._plugin.name))
        self._proposer: plugins.Proposer = self._plugin.make(options)

    def propose(self, parent: Tree, feedback: Feedback, seed: int) -> Proposal:
        texts = as_texts(parent)
        with self._plugin.running():
            # A copy, since the feedback holds the very inputs and answers of the cases.
            made = self._proposer.propose(texts, deepcopy(feedback), seed)
            if made is not None:
                return _applied(parent, made)
        raise BadProposal("it proposed nothing")


def _applied(parent: Tree, made: plugins.Proposal) -> Proposal:
    """Applies a plug-in's edits to the parent's files."""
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


def proposers_for(runner: TrialRunner, consent: RunConsent) -> list[Proposer]:
    plan = runner.run.plan

    def build(name: str) -> Proposer:
        if name == "reflect":
            return ReflectProposer(plan, runner.env.gateway)
        if name == "examples":
            return ExamplesProposer(plan, lambda: development_sample(runner.run))
        if name.startswith(PREFIX):
            return PluginProposer(name, plan.search)
        return CommandProposer(runner, on_host=consent.host_proposer)

    # Examples only ever lengthen a prompt, so they cannot help to save.
    useful = [name for name in plan.search.proposers if name != "examples" or plan.goal == "score"]
    return [build(name) for name in useful or plan.search.proposers]
