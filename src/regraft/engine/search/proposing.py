"""Asks the proposers for candidates, each once, and keeps what they were told and gave."""

from collections.abc import Sequence
from textwrap import shorten

from regraft import canonical
from regraft.canonical import clip
from regraft.engine.edits import examples
from regraft.engine.proposers import proposal
from regraft.engine.proposers.feedback import Attempt
from regraft.engine.proposers.proposal import BadProposal, Proposer
from regraft.engine.search import briefing
from regraft.engine.search.archive import Archive
from regraft.engine.search.track import Entry, Track
from regraft.engine.trials.runner import TrialRunner
from regraft.store import events
from regraft.store.steps import Steps
from regraft.store.versions import short

CHANGE_CHARACTERS = 16_000


class Proposing:
    def __init__(
        self, runner: TrialRunner, steps: Steps, proposers: Sequence[Proposer], archive: Archive
    ) -> None:
        self._runner, self._steps, self._proposers = runner, steps, proposers
        self._failed, self._recalled = archive.failed, archive.attempts
        self._details = proposal.details_of(runner.run, runner.store)
        self.count = 0
        self.refused_in_a_row = 0
        self.refusals: list[str] = []
        self.rationales: dict[str, str] = {}

    def next(self, track: Track, parent: Entry, crashed: Entry | None = None) -> Entry | None:
        """One more edit of the parent, or None if what came back was not worth a trial.

        A child that `crashed` is what the proposer is given, with its error, to mend.
        """
        made = self._steps.next(events.PROPOSED, lambda: self._ask(track, crashed or parent))
        self.count += 1
        shown = set(made.get("shown", ()))
        track.see(at for at, case in enumerate(track.cases) if case.key in shown)
        title = f"Candidate {self.count} ({made['proposer']})"
        if made["refused"]:
            self.refusals.append(made["refused"])
            self.refused_in_a_row += 1
            self._runner.progress.note(f"{title} was not tried: {made['refused']}.")
            return None
        self.refused_in_a_row = 0
        version, rationale = made["version"], made["rationale"]
        assert version, "only a refused proposal has none"
        self.rationales[version] = rationale
        entry = track.add(parent, self._runner.store.versions.get(version))
        entry.aimed_at = [at for at in sorted(parent.missed) if track.cases[at].key in shown]
        self._runner.progress.note(f"{title} is {short(version)}. {shorten(rationale, 160)}")
        return entry

    def attempts(self, track: Track, shown: Entry | None, most: int) -> list[Attempt]:
        """The last edits that were tried, and how each did."""
        return [
            briefing.attempt(
                entry,
                entry.parent or track.root,
                clip(track.edit_set.edits[edit].summary, CHANGE_CHARACTERS),
                kept=edit in shown.edits if shown else None,
            )
            for edit, entry in list(enumerate(track.proposed))[-most:]
            if entry.count
        ]

    def _ask(self, track: Track, parent: Entry) -> events.Proposed:
        plan, store = self._runner.run.plan, self._runner.store
        proposer = self._proposers[self.count % len(self._proposers)]
        cap = plan.search.max_candidates
        self._runner.progress.stage(f"Proposing {self.count + 1}{f' of {cap}' * bool(cap)}")
        attempts = [*self._recalled, *self.attempts(track, parent, briefing.ATTEMPTS)]
        feedback, shown = briefing.brief(track, parent, self.count, attempts)
        made = events.Proposed(
            proposer=proposer.name,
            parent=parent.version.id,
            version=None,
            shown=sorted(track.cases[at].key for at in shown),
            refused=None,
        )
        # Runs on one store differ, or a second run would only repeat the first.
        seed = int(canonical.digest([plan.seed, self._runner.run.id, self.count])[:7], 16)
        try:
            proposed = proposer.propose(parent.version.files, feedback, seed)
            proposal.check(plan, parent.version.files, proposed.files, self._details)
            version = store.versions.put(proposed.files, parent.version.harness, parent.version.id)
            if track.has(version.id) or version.id in self._failed:
                raise BadProposal(f"it is {short(version.id)} again")
        except BadProposal as problem:
            return made | {"refused": str(problem)}
        # Later proposers read a candidate's examples, in its files or among the changes tried.
        made["shown"] = sorted({*made["shown"], *examples.demonstrated(version.files, track.cases)})
        return made | {"version": version.id, "rationale": proposed.rationale}
