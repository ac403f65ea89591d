"""The cases that a run's proposers may know before it starts."""

from collections.abc import Sequence

from regraft import files
from regraft.cases import quoted
from regraft.cases.case import DEVELOPMENT
from regraft.store import exposure
from regraft.store.store import Store
from regraft.trials import stored_cases
from regraft.trials.run import Run


def before(store: Store, run: Run, as_is: Sequence[str]) -> set[str]:
    """Their keys: those that earlier proposers were shown, and those that the files quote."""
    keys, unlisted = set[str](), set[str]()
    for event in store.record.events(exposure.PROPOSED):
        if event.subject != run.id:
            keys.update(event.body.get("shown", ()))
            unlisted.update([event.subject] * ("shown" not in event.body))
    # Of these runs the record does not say which cases were shown.
    for started in (
        e for name in unlisted for e in store.record.events("run_started", subject=name)
    ):
        cases = stored_cases.get(store, started.body["blobs"]["cases"])
        keys.update(case.key for case in cases if case.lane == DEVELOPMENT)
    keys = exposure.as_typed_since(keys, exposure.retypings(store))

    tree = store.versions.get(run.baseline).files
    texts = [file.data for path, file in tree.items() if not files.within(path, as_is)]
    usable = [case for case in run.cases if case.lane == DEVELOPMENT or case.key in run.spare]
    for held in quoted.held(usable, [*texts, run.plan.objective.encode(errors="replace")]).values():
        keys |= held.keys(len(usable) / 2)
    return keys
