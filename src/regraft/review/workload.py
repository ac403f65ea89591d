"""What a review has to do: which lenses go over which files, and about what that will cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path

from regraft.config.plan import Limit
from regraft.errors import InputError
from regraft.files import Tree
from regraft.lenses import lens
from regraft.lenses.lens import Lens
from regraft.models import prices
from regraft.models.messages import Usage
from regraft.models.profile import ModelProfile
from regraft.review import own_lenses
from regraft.review.sources import Sources
from regraft.trials.run import caps_for
from regraft.wording import counted

# A call's tokens beside the file's, and the bytes of a token of numbered code.
CALL, BYTES_A_TOKEN = Usage(350, 60), 3


@dataclass(frozen=True)
class Options:
    """What the command asked for."""

    places: Sequence[Path]
    store: Path  # of the lenses
    config: Path | None = None  # of an evolved finder
    lenses: Sequence[str] = ()  # all, if none is named
    excluded: Sequence[str] = ()
    reuse: bool = False
    workers: int | None = None


@dataclass(frozen=True)
class Estimate:
    files: int
    calls: int
    tokens: int
    model_usd: float | None
    over_budget: bool

    def __str__(self) -> str:
        usd = self.model_usd
        cost = "an unknown price" if usd is None else f"${usd:,.2f}" if usd else "nothing"
        told = (
            f"Files to read: {self.files:,}. From scratch, that is about"
            f" {counted(self.calls, 'call')}, {self.tokens:,} tokens and {cost}, and a call more"
            " for each lead."
        )
        over = " That is over the budget, which --max-usd or --max-tokens raises."
        return told + over if self.over_budget else told


@dataclass(frozen=True)
class Workload:
    sources: Sources
    files: Tree  # the lenses, as they were at one instant
    only_code: bool  # a program costs no tokens, and may know what to do with other files

    @staticmethod
    def of(options: Options) -> "Workload":
        sources = Sources.under(options.places, options.excluded)
        with own_lenses.existing(options.store) as own:
            files = _chosen(own_lenses.in_force(own), options.lenses)
        return Workload(sources, files, only_code=not options.config)

    @cached_property
    def _lenses(self) -> list[Lens]:
        return lens.in_tree(self.files)

    def lenses_for(self, path: str) -> list[Lens]:
        whole = self.sources.prefix + path
        return [
            one for one in self._lenses if one.is_for(whole) or not (one.files or self.only_code)
        ]

    def estimate(self, model: ModelProfile, budget: Limit) -> Estimate:
        files = calls = tokens = 0
        for path in self.sources.paths:
            if (looks := len(self.lenses_for(path))) and (size := self.sources.size(path)):
                files, calls = files + 1, calls + looks
                tokens += looks * (CALL.input_tokens + size // BYTES_A_TOKEN)
        each = prices.cost(model, Usage(tokens // (calls or 1), CALL.output_tokens))
        usd, caps = each and each * calls, caps_for([model], budget)
        over = (usd or 0) > caps.get("model_usd", inf) or tokens > caps.get("tokens", inf)
        return Estimate(files, calls, tokens, usd, over)


def _chosen(files: Tree, names: Sequence[str]) -> Tree:
    wanted = {name.strip().lower() + lens.SUFFIX for given in names for name in given.split(",")}
    if unknown := wanted - files.keys():
        name, known = min(unknown).removesuffix(lens.SUFFIX), ", ".join(own_lenses.digests(files))
        raise InputError(f"there is no lens {name!r}; there are {known}")
    return {path: file for path, file in files.items() if path in wanted or not wanted}
