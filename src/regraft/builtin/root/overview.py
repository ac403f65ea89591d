"""What the agent is now, from the record alone."""

from typing import Any

from regraft.builtin.root import switches, undoing, watch
from regraft.builtin.root.history import History
from regraft.store import ledger
from regraft.store.lineage import SELF


def overview(history: History) -> dict[str, Any]:
    record, line = history.record, history.line()
    watched = {group.id for group in history.watched()}
    survived = {event.subject for event in record.events("survived")}

    def evidence(body: dict[str, Any]) -> str | None:
        lasted = body["run"] in survived and body.get("evidence") == "structural"
        return "survived" if lasted else body.get("evidence")

    running = switches.running(history)
    opened = {event.subject: event for event in record.events("opened")}
    return {
        "active": line[-1].body["active"],
        "level": history.level(),
        "next_level_needs": watch.lacking(history),
        "changes": [
            {
                "version": event.body["active"],
                "at": event.at,
                "summary": event.body["summary"],
                "evidence": evidence(event.body),
                "watched": event.body["run"] in watched,
            }
            for event in line
        ],
        "additions": [
            {"target": event.subject, "version": event.body["active"], "at": event.at}
            | {name: event.body.get(name) for name in ("summary", "evidence")}
            | {"watched": undoing.is_young(history, event)}
            for event in undoing.changes(history)
            if event.subject != SELF
        ],
        "rolled_back": [
            {"version": event.body["retired"], "at": event.at}
            | {name: event.body[name] for name in ("summary", "reason")}
            for event in undoing.taken_away(history)
        ],
        "refused": [
            {"version": event.subject, "at": event.at}
            | {name: event.body[name] for name in ("summary", "gate", "reason")}
            for event in record.events("refused")
        ],
        "capabilities": watch.standings(history),
        "conversations": [
            {"id": name, "at": event.at, "folder": event.body["workspace"]}
            | {"running": name in running}
            for name, event in sorted(opened.items(), key=lambda item: item[1].seq)
        ],
        "today": ledger.spent(history.store.db, ledger.DAY, ledger.today()).shown(),
        "store": str(history.store.path),
    }
