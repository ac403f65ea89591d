"""Describes a folder's notes, as JSON and as text, for the chat and the command line."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Final

from regraft import canonical
from regraft.agent.config import NoteSettings
from regraft.agent.notes import briefing
from regraft.agent.notes.briefing import CAP
from regraft.agent.notes.notebook import Notebook, NoteEntry, refutation
from regraft.agent.notes.proposing import Proposals
from regraft.agent.notes.use import NoteUsage
from regraft.gates import predictions
from regraft.gates.sentinel import Turn
from regraft.store import agent_events
from regraft.wording import counted

Json = dict[str, Any]
VERIFICATION: Final = ("by", "evidence", "reason", "gates")
LISTS = {
    "active": "active",
    "candidate": "candidates",
    "lapsed": "lapsed",
    "rolled_back": "rolled_back",
    "rejected": "rejected",
    "damaged": "damaged",
}

BRIEF_CHARACTERS = 160
INSPECTED_FIELDS = (
    "reason", "kind", "name", "scope", "conversation", "source", "at", "when", "unless",
    "saves", "expected", "cites", "steps", "evidence", "uses", "calls", "failed_calls",
    "left_out", "version", "baseline",
)  # fmt: skip
MODES = {
    "off": "conversations here neither give notes nor get them",
    "manual": "stated lessons become candidates, and a model looks for more only when you ask",
    "shadow": "a model also looks for candidates while a chat is idle",
    "guarded": "a model also looks while a chat is idle, and new notes become active by themselves",
}


def empty(settings: NoteSettings) -> Json:
    """Returns the JSON status of a folder with no notes."""
    lists: Json = {name: [] for name in LISTS.values()}
    return lists | {"mode": settings.mode, "policy": settings.policy, "prompt_bytes": 0}


class NoteReport:
    """Builds the JSON for a folder's notes."""

    def __init__(self, book: Notebook, turns: Mapping[str, Turn], conversation: str | None) -> None:
        self._book, self._usage, self._entries = book, NoteUsage(book, turns), book.entries()
        self._briefing = briefing.choose(self._entries, conversation, None)

    def status(self, settings: NoteSettings) -> Json:
        shown = empty(settings)
        for entry in self._entries:
            shown[LISTS[entry.state]].append(self.of(entry))
        size = len(self._briefing.text.encode())
        return shown | {"mode": self._book.mode(settings), "prompt_bytes": size}

    def of(self, entry: NoteEntry) -> Json:
        """Returns one note's JSON, with its evidence and use."""
        verified = self._book.record.last(agent_events.VERIFIED, subject=entry.target)
        refuted = refutation(self._book.record, entry.target)
        feedback = [event.body for event in self._usage.feedback(entry)]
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
            "uses": len(self._usage.uses(entry)),
            "feedback": feedback,
        }
        if entry.note and entry.note.steps:
            calls = [
                e.body["ok"]
                for e in self._book.record.events(agent_events.NOTE_CALLED, subject=entry.target)
            ]
            shown |= {"calls": len(calls), "failed_calls": calls.count(False)}
        if entry.state != "active" or not entry.change:
            return shown
        shown["evidence"] = shown["evidence"] or entry.change.evidence
        return shown if entry.valid_note.kind == "fixture" else shown | self._in_use(entry, shown)

    def _in_use(self, entry: NoteEntry, shown: Json) -> Json:
        outcome = self._usage.prediction(entry)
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


def state(name: str) -> str:
    """Returns a state's name as it reads in a sentence."""
    return {"candidate": "a candidate", "rolled_back": "rolled back"}.get(name, name)


def brief(text: str) -> str:
    """Shortens a note's text to one line."""
    line = " ".join(text.split())
    return line if len(line) <= BRIEF_CHARACTERS else f"{line[: BRIEF_CHARACTERS - 3]}..."


def proposed(found: Proposals, admitted: Collection[str] = ()) -> Iterator[str]:
    """Yields a line for each new or refused note. `admitted` are the ids that are active."""
    for entry in found.new:
        state = "Active note" if entry.id in admitted else "Candidate note"
        yield f"{state} {entry.id}: {brief(entry.valid_note.text)}"
    for refusal in found.refused:
        yield f'Refused the note "{refusal["text"]}": {refusal["reason"]}.'


def status(shown: Json, program: str) -> Iterator[str]:
    """Yields the lines of `refine status`. `program` is `regraft refine` or `/refine`."""
    if not any(shown[name] for name in LISTS.values()):
        yield (
            "Nothing has been learned for this folder. Write a line that begins"
            f' "Reusable lesson:" in a conversation, or have a model look with `{program}`.'
        )
    for name in filter(shown.get, LISTS.values()):
        yield name.replace("_", " ").capitalize()
        for note in shown[name]:
            yield from _listed(note, _remarks(note))
        yield ""
    used = f"{shown['prompt_bytes']:,} of {CAP:,} bytes"
    yield f"Mode {shown['mode']}, policy {shown['policy']}. Notes take {used} in the prompt."
    if shown["candidates"]:
        step = "approve" if shown["policy"] == "reversible" else "verify"
        yield f"A candidate is in no prompt yet. Next: {program} {step} ID"


def review(notes: list[Json]) -> Iterator[str]:
    """Yields the lines of `refine review`."""
    if not notes:
        yield "No note is active."
    for note in notes:
        yield from _listed(note, [f"{note['advice']}: {note['advice_reason']}"])


def inspected(note: Json) -> Iterator[str]:
    """Yields the lines of `refine inspect`."""
    yield f"{note['id']}: {state(note['state'])}\n\n{note['text']}\n"
    for name in filter(note.get, INSPECTED_FIELDS):
        value = note[name]
        if name in ("when", "unless", "cites"):
            value = ", ".join(value)
        yield f"{name.replace('_', ' '):<14}{canonical.as_text(value)}"
    if prediction := note.get("prediction"):
        yield f"{'prediction':<14}{prediction['state']}: {prediction['reason']}"
    for one in note["feedback"]:
        yield f"{'feedback':<14}{'useful' if one['useful'] else 'not useful'} {one['remark']}"
    if note["verification"]:
        yield from ("", *_gates(note))


def judged(note: Json, program: str) -> Iterator[str]:
    """Yields the lines of `refine verify`."""
    yield from _gates(note)
    if not note["verification"]["evidence"]:
        yield f"It has not passed, and is {state(note['state'])}."
    else:
        step = "" if note["state"] == "active" else f" Next: {program} approve {note['id']}"
        yield f"The evidence is {note['evidence']}.{step}"


def _gates(note: Json) -> Iterator[str]:
    yield f"On {note['verification']['by']}:"
    for gate in note["verification"]["gates"]:
        yield f"  {'pass' if gate['passed'] else 'FAIL'}  {gate['name']}: {gate['reason']}"


def _listed(note: Json, remarks: list[str]) -> Iterator[str]:
    yield f"  {note['id']}  {brief(note['text'])}"
    yield f"  {'':<12}  {'; '.join(remarks)}"


def _remarks(note: Json) -> list[str]:
    failed = note["verification"] and not note["verification"]["evidence"]
    remarks = [
        note["kind"] and f"{note['kind']} from {note['source']}",
        note["scope"] != "workspace" and f"scope {note['scope']}",
        note["evidence"],
        failed and f"failed {note['verification']['reason'].partition(':')[0]}",
        note["uses"] and f"in {counted(note['uses'], 'turn')}",
        note.get("left_out") and f"LEFT OUT: {note['left_out']}",
        note["reason"],
    ]
    return [str(remark) for remark in remarks if remark]
