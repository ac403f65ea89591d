"""Candidates made outside regraft, whose makers may have known anything."""

from dataclasses import replace

from regraft import files
from regraft.cases import quoted
from regraft.cases.case import DEVELOPMENT, HELD_OUT
from regraft.cases.split import in_lane
from regraft.config.project import Project
from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.home import expanded
from regraft.search.copied import copied
from regraft.store import exposure, lineage
from regraft.store.store import Store
from regraft.trials import error_budget
from regraft.trials.run import Run
from regraft.wording import counted


def read(store: Store, project: Project, named: str) -> Tree:
    """An edited copy of the source root, or a version that the store has."""
    folder = expanded(named)
    if not (project.source and folder.is_dir()):
        try:
            return store.versions.get(store.versions.find(named)).files
        except InputError:
            raise InputError(
                f"--candidate {named} is neither a folder nor a version in the store;"
                " name an edited copy of the source root"
            ) from None
    if folder.resolve() == project.source.root.resolve() and not lineage.active(
        store.record, project.target
    ):
        raise InputError(
            "the candidate is the source itself, and the store has no earlier version to compare"
            " it with; restore the source, and put the edit in a copy"
        )
    tree = replace(project.source, root=folder).read(project.private)
    for what, path in project.private:
        held = path.is_file() and path.read_bytes()
        if held and (copies := [name for name, file in tree.items() if file.data == held]):
            raise InputError(f"{folder / copies[0]} is a copy of {what} {path}; remove it")
    return tree


def retire_copied(store: Store, project: Project, baseline: Tree, candidate: Tree) -> None:
    """Its maker has plainly seen the cases that a candidate quotes."""
    keys = {case.key for case in copied(baseline, candidate, project.cases)}
    edits = [
        (baseline.get(path, File(b"")).data, candidate[path].data)
        for path in candidate.keys() & files.changed(baseline, candidate)
    ]
    held = quoted.held(project.cases, (data for edit in edits for data in edit))
    half = len(project.cases) / 2
    keys.update(*(held[after].keys(half) - held[before].keys(half) for before, after in edits))
    exposure.retire(store, sorted(keys), "an outside candidate quotes it")


def disclosure(store: Store, run: Run) -> str:
    keys = [case.key for case in in_lane(run.cases, HELD_OUT)]
    verdicts = sum(
        t.subject != run.id for tests in error_budget.histories(store, keys) for t in tests
    )
    audits = len(list(store.record.events("audited")))
    retired = len(error_budget.used(store) & {c.key for c in in_lane(run.cases, DEVELOPMENT)})
    return (
        "You made or chose this candidate outside regraft's search, so its evidence holds only if"
        " the held-out cases played no part in that. Disclosed so far: totals of"
        f" {counted(verdicts, 'verdict')} and {counted(audits, 'audit')},"
        f" and {counted(retired, 'case')} since retired from the lane."
    )
