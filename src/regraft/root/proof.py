"""Under the `proven` policy, a change must also win on the owner's cases, like any candidate."""

import json

from regraft import agents
from regraft.agents.preset import inside
from regraft.cases.reader import CaseFormat, read_cases
from regraft.cases.task_rows import Surroundings
from regraft.cases.workspaces import Workspaces
from regraft.config import plan
from regraft.config.owner import Terms
from regraft.config.project import Consent, Project
from regraft.errors import Fault, RegraftError
from regraft.home import home
from regraft.root import history
from regraft.root.owner import Owner
from regraft.sandbox import backends
from regraft.sandbox.door import PYTHON
from regraft.sandbox.resident import Refusal
from regraft.search import runs
from regraft.store.versions import Version

PLACE = ".regraft/self"  # of the version in a case's workspace, where no check sees it


class Proof(runs.Watcher):
    def __init__(self, terms: Terms, owner: Owner) -> None:
        self._terms, self._owner = terms, owner
        self.running = self._stopped = False

    def run(self, parent: Version, candidate: Version) -> str:
        """Gives the evidence. The body learns only yes or no, as the promise assumes."""
        self.running = True
        try:
            self.advance()
            outcome = runs.evolve(project(self._terms, parent), self, candidate=candidate.id)
        except RegraftError as error:
            self._owner.note(f"The proof could not be run: {error}")
            raise Refusal("the proof could not be run; the owner has been told why") from None
        finally:
            self.running = False
        self._owner.note(f"On your cases, {outcome.name.replace('_', ' ')}: {outcome.reason}.")
        if outcome.name != "promoted":
            raise Refusal("it was not proven better on the owner's cases")
        return str(outcome.evidence)

    def stop(self) -> None:
        """While it runs, this ends every sandbox of the root's."""
        self._stopped = True
        if self.running:
            backends.stop_jobs()

    def stage(self, title: str, total: int | None = None) -> None:
        self._owner.stage(title, total)

    def advance(self, steps: int = 1) -> None:
        if self._stopped:
            raise Fault("it was stopped")


def project(terms: Terms, baseline: Version) -> Project:
    assert terms.case_file
    around = Surroundings(Workspaces([terms.case_file, history.folder()]))
    cases = read_cases(terms.case_file, CaseFormat(), need_expected=False, around=around)
    agent = agents.Agent(
        preset="command",
        command=(str(PYTHON), "-I", "-S", "-c", inside("stand_in_root.py"), PLACE),
        programs=terms.programs,
        environment=terms.environment | {"REGRAFT_BODY_MODEL": json.dumps(terms.model.for_body())},
    )
    harness = plan.AgentHarness(
        agent=agent,
        program=agents.fingerprint(agent),
        model=terms.model.profile,
        place=PLACE,
        is_source=True,
        limits=agents.DEFAULT_LIMITS,
    )
    return Project(
        plan=plan.Plan(
            objective="",
            editable=(".",),
            harness=harness,
            grader=plan.ExactGrader(),
            search=plan.Search(proposers=()),
            budget=terms.proof_budget,
        ),
        files=baseline.files,
        cases=cases.cases,
        store=history.folder(),
        consent=Consent(auto_promote=True),
        private=[("the case file", terms.case_file), ("regraft's home", home())],
    )
