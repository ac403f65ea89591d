"""What has been learned for a folder, as JSON."""

from collections.abc import Mapping
from typing import Any

from regraft.builtin.notes import briefing
from regraft.builtin.notes.notebook import VERIFIED, Entry, Notebook, refutation
from regraft.builtin.notes.use import CALLED, Use
from regraft.config.owner import Notes
from regraft.gates.use import predictions
from regraft.gates.use.facts import Turn

Json = dict[str, Any]
VERIFICATION = ("by", "evidence", "reason", "gates")
LISTS = {
    "active": "active",
    "candidate": "candidates",
    "lapsed": "lapsed",
    "rolled_back": "rolled_back",
    "rejected": "rejected",
    "damaged": "damaged",
}


def empty(settings: Notes) -> Json:
    lists: Json = {name: [] for name in LISTS.values()}
    return lists | {"mode": settings.mode, "policy": settings.policy, "prompt_bytes": 0}


class Report:
    def __init__(self, book: Notebook, turns: Mapping[str, Turn], conversation: str | None) -> None:
        self._book, self._use, self._entries = book, Use(book, turns), book.entries()
        self._briefing = briefing.brief(self._entries, conversation, None)

    def status(self, settings: Notes) -> Json:
        shown = empty(settings)
        for entry in self._entries:
            shown[LISTS[entry.state]].append(self.of(entry))
        size = len(self._briefing.text.encode())
        return shown | {"mode": self._book.mode(settings), "prompt_bytes": size}

    def of(self, entry: Entry) -> Json:
        verified = self._book.record.last(VERIFIED, subject=entry.target)
        refuted = refutation(self._book.record, entry.target)
        feedback = [event.body for event in self._use.feedback(entry)]
        shown = {
            "id": entry.id,
            **(entry.note.shown() if entry.note else {"kind": None, "text": ""}),
            "state": entry.state,
            "reason": entry.reason or None,
            "scope": entry.scope,
            "conversation": entry.conversation,
            "source": entry.offer.body["source"],
            "at": entry.offer.at,
            "version": entry.version,
            "evidence": verified.body["evidence"] if verified and not refuted else None,
            "verification": verified and {name: verified.body[name] for name in VERIFICATION},
            "uses": len(self._use.uses(entry)),
            "feedback": feedback,
        }
        if entry.note and entry.note.steps:
            calls = [e.body["ok"] for e in self._book.record.events(CALLED, subject=entry.target)]
            shown |= {"calls": len(calls), "failed_calls": calls.count(False)}
        if entry.state != "active" or not entry.change:
            return shown
        shown["evidence"] = shown["evidence"] or entry.change.evidence
        return shown if entry.whole.kind == "fixture" else shown | self._in_use(entry, shown)

    def _in_use(self, entry: Entry, shown: Json) -> Json:
        outcome = self._use.prediction(entry)
        held, tested = outcome.state == "held", shown["evidence"] != "structural"
        useful = sum(one["useful"] for one in shown["feedback"])
        advice, why = predictions.advise(
            shown["uses"], useful, len(shown["feedback"]) - useful, held=held, tested=tested
        )
        left_out = self._briefing.left_out.get(entry.id)
        return {
            "evidence": "survived" if held and not tested else shown["evidence"],
            "prediction": {"state": outcome.state, "reason": outcome.reason},
            "left_out": left_out,
            "advice": "review" if left_out else advice,
            "advice_reason": left_out or why,
        }
