"""Joins a conversation to what its agent adds to itself: tools, generations and notes."""

from regraft.broker.calls import Broker, Reach
from regraft.generations.folder import Folder
from regraft.generations.live import Live
from regraft.models.gateway import Call, Gateway
from regraft.models.messages import Request
from regraft.root.keeper import Keeper
from regraft.root.learning import Learning
from regraft.root.steering import Steering
from regraft.root.toolbox import Toolbox
from regraft.sandbox.resident import Json


class Extensions:
    def __init__(self, keeper: Keeper, gateway: Gateway) -> None:
        kept, quarters, limits = keeper.kept, keeper.quarters, keeper.kept.terms.tools

        def ask(request: Request) -> Call:
            return gateway.call(kept.chosen.profile, request, "tool")

        reach = Reach(ask, quarters.share, kept.terms.secret)
        folder = Folder(kept.history.store, quarters.workspace)
        self.generations = Live(folder, Broker(limits, reach), kept.name, kept.owner.warn)
        self.learning = Learning(kept, quarters, gateway)
        self._toolbox = Toolbox(kept, Broker(limits, reach), self.learning)
        kept.desks += [self._toolbox, Steering(kept, self.generations), self.learning]
        kept.additions = self._for_a_step
        keeper.stoppers += [self._toolbox.stop, self.generations.stop, self.learning.stop]

    def _for_a_step(self) -> Json:
        tools, driven = self._toolbox.offered(), self.generations.may_drive()
        return {"tools": tools, "driven": driven, "notes": self.learning.notes}
