"""Is it better, and how sure is that? In words that claim no more than the verdict does."""

from dataclasses import dataclass
from typing import Literal

from regraft.gates.comparison import LIKELY
from regraft.report.runs import State, Summary
from regraft.store.versions import short

Tone = Literal["good", "open", "bad"]

STATES: dict[State, str] = {
    "unfinished": "unfinished",
    "unjudged": "no verdict",
    "undecided": "inconclusive",
    "likely": "recommended, for a person to accept",
    "rejected": "rejected",
    "awaiting": "awaits approval",
    "outdated": "its baseline is no longer active",
    "overtaken": "since judged again",
    "handed_on": "passed, and handed to the repair service",
    "vouched": "passed, as evidence for a change to the agent",
    "active": "active",
    "replaced": "promoted, and since replaced",
    "rolled_back": "promoted, and since rolled back",
}
MEANINGS = {
    "proven": "It passed a sequential paired test on held-out cases, which speaks for cases like"
    " them and for no others.",
    "measured": "It passed fixed gates on measured results. No error rate is promised, so the gain"
    " may be chance.",
    "likely": "It is recommended on a calibrated chance. No error rate is promised, and only a"
    " person can promote it.",
    "structural": "It starts and can be undone. Nobody has measured a gain.",
    "survived": "It has been watched in use, and no harm showed. Nobody has measured a gain.",
}


@dataclass(frozen=True)
class Answer:
    tone: Tone
    better: str
    why: str
    sure: str


def answer(run: Summary | None) -> Answer:
    if run is None:
        sure = "No gain is claimed. The lineage gives each change's own evidence."
        return Answer("open", "Not measured.", "No run in this store has judged a change.", sure)
    if run.state == "unfinished":
        why = f"{run.id} has not reached a verdict."
        return Answer("open", "Not known yet.", why, "There is no evidence yet.")
    reason = f"{run.reason[:1].upper()}{run.reason[1:]}."
    if run.state == "unjudged":
        return Answer("open", "Nothing was judged.", reason, "There is no evidence either way.")
    if run.evidence:
        return _passed(run, run.evidence)
    why = f"It did not pass {run.reason}."
    if run.state == "undecided":
        return Answer("open", "Not known yet.", why, _what_would_settle(run))
    if run.estimate and run.estimate.interval[1] < 0:
        return Answer("bad", "No, it is worse.", why, "The whole 95% interval is below zero.")
    sure = "A failed gate is final for this run: approval never overrides one."
    return Answer("bad", "No, it was rejected.", why, sure)


def _passed(run: Summary, evidence: str) -> Answer:
    why = f"{short(run.candidate or '')} passed every gate. Now: {STATES[run.state]}."
    terms = run.verdict.terms if run.verdict else None
    sure = f"{', '.join(filter(None, [evidence.capitalize(), terms]))}. {MEANINGS[evidence]}"
    if evidence == LIKELY:
        why = f"{short(run.candidate or '')} is {run.reason}. Now: {STATES[run.state]}."
    gates = run.verdict.gates if run.verdict else ()
    if saving := next((gate for gate in gates if gate.name == "saving"), None):
        why = f"It goes from {saving.reason}. {why}"
    if run.disclosed:
        sure += (
            " It was made or chosen outside regraft, so this holds only if the held-out cases"
            " played no part in that."
        )
    if evidence == LIKELY:
        return Answer("open", "Likely, but not proven.", why, sure)
    if run.state == "rolled_back":
        return Answer("open", "It passed, and was later rolled back.", why, sure)
    if run.state == "overtaken":
        return Answer("open", "It passed, and was later judged again.", why, sure)
    if evidence == "proven":
        return Answer(
            "good", "Yes: as good, for less." if saving else "Yes: a proven gain.", why, sure
        )
    return Answer("open", "It measured better, but is not proven.", why, sure)


def _what_would_settle(run: Summary) -> str:
    said = "There is too little evidence for it."
    if needed := run.verdict and run.verdict.cases_needed:
        said += f" About {needed:,} new held-out cases would likely prove a gain of this size."
    return said
