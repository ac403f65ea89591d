"""Builds the proposers that a plan names."""

from regraft.config.project import Consent
from regraft.installed import PREFIX
from regraft.search.proposal import Proposer
from regraft.search.proposers.agent import Agent
from regraft.search.proposers.examples import Examples
from regraft.search.proposers.plugged import Plugged
from regraft.search.proposers.reflect import Reflect
from regraft.search.search import development_sample
from regraft.trials.bench import Bench


def proposers_for(bench: Bench, consent: Consent) -> list[Proposer]:
    plan = bench.run.plan

    def build(name: str) -> Proposer:
        if name == "reflect":
            return Reflect(plan, bench.executor.gateway)
        if name == "examples":
            return Examples(plan, lambda: development_sample(bench.run))
        if name.startswith(PREFIX):
            return Plugged(name, plan.search)
        return Agent(bench, on_host=consent.host_proposer)

    # Examples only ever add to a prompt.
    saving = [name for name in plan.search.proposers if name != "examples" or plan.goal == "score"]
    return [build(name) for name in saving or plan.search.proposers]
