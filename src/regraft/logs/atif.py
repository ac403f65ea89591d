"""Reads and writes the Agent Trajectory Interchange Format (ATIF).

It reads v1 and the messages of the v2 draft, and writes v1.8.
"""

import json
import os
from pathlib import Path
from typing import Any

from regraft.logs.conversation import ConversationBuilder
from regraft.logs.lines import (
    Record,
    Skip,
    as_count,
    as_name,
    as_record,
    as_records,
    result_text,
    texts,
)
from regraft.logs.log import LogParser, ReadState
from regraft.logs.tools import reports_failure
from regraft.trajectory import Step, ToolCall, Trajectory

VERSION = "ATIF-v1.8"
_EXTRA_FIELDS = ("format", "folder", "commit", "branch", "parent", "is_subagent", "failed")


def export(trajectory: Trajectory) -> dict[str, Any]:
    """Returns the trajectory as ATIF v1.8. Fields that the format lacks go under `extra`."""
    steps = trajectory.steps or (Step("system", ""),)  # the format requires a step
    return {
        "schema_version": VERSION,
        "session_id": trajectory.id,
        "trajectory_id": trajectory.id,
        "agent": {"name": trajectory.format, "version": "unknown"},
        "steps": [_export_step(number, step) for number, step in enumerate(steps, 1)],
        "final_metrics": _without_none(
            total_prompt_tokens=trajectory.input_tokens,
            total_completion_tokens=trajectory.output_tokens,
            total_steps=len(steps),
        ),
        "extra": {
            "regraft": _without_none(**{name: getattr(trajectory, name) for name in _EXTRA_FIELDS})
        },
    }


def is_export(data: bytes) -> bool:
    """Returns whether `export` wrote this file."""
    return "regraft" in json.loads(data)["extra"]


def _export_step(number: int, step: Step) -> Record:
    exported = _without_none(step_id=number, timestamp=step.at, source=step.role, message=step.text)
    if step.role != "agent":
        return exported
    results = [
        _without_none(source_call_id=call.id, content=call.result, extra={"is_error": call.failed})
        for call in step.calls
        if call.result is not None or call.failed
    ]
    metrics = _without_none(
        prompt_tokens=step.input_tokens,
        completion_tokens=step.output_tokens,
        cached_tokens=step.cached_tokens,
    )
    return exported | _without_none(
        model_name=step.model,
        tool_calls=[_export_call(call) for call in step.calls] or None,
        observation={"results": results} if results else None,
        metrics=metrics or None,
    )


def _export_call(call: ToolCall) -> Record:
    named = {"tool_call_id": call.id, "function_name": call.name}
    if isinstance(call.arguments, dict):
        return named | {"arguments": call.arguments}
    return named | {"arguments": {"input": call.arguments}, "extra": {"arguments_wrapped": True}}


def _without_none(**fields: Any) -> Record:
    """Returns the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


class AtifLog(LogParser):
    """Reads ATIF v1. Each record is a whole document, which may embed its sub-agents' documents."""

    format = "atif"

    @staticmethod
    def recognizes(record: Record) -> bool:
        return (as_name(record.get("schema_version")) or "").startswith("ATIF-v1.")

    @staticmethod
    def follows(record: Record) -> bool:
        return any(step.get("is_copied_context") for step in as_records(record.get("steps")))

    def take(self, record: Record) -> None:
        if not self.recognizes(record):
            raise Skip("unknown type")
        parents = self.state.parents
        # A continuation that was renamed is still known by its session.
        by_session = parents.get(self._session(record)) if self.follows(record) else None
        link = parents.pop(self._resolved(self.path.name), by_session)
        parent, is_subagent = link or (None, False)
        waiting = [(record, parent, is_subagent)]
        while waiting:
            document, parent, is_subagent = waiting.pop()
            started_by = self._document(document, parent, is_subagent)
            embedded = as_records(document.get("subagent_trajectories"))
            waiting += [(one, started_by, True) for one in reversed(embedded)]

    def _document(self, document: Record, parent: str | None, is_subagent: bool) -> str | None:
        """Reads one document, and returns the id that its sub-agents take as their parent."""
        ours = as_record(as_record(document.get("extra")).get("regraft"))
        name = as_name(document.get("trajectory_id") or document.get("session_id"))
        conversation = ConversationBuilder(self, name, parent or as_name(ours.get("parent")))
        conversation.is_subagent = is_subagent or ours.get("is_subagent") is True
        conversation.folder = as_name(ours.get("folder"))
        conversation.commit = as_name(ours.get("commit"))
        conversation.branch = as_name(ours.get("branch"))
        conversation.failed = ours["failed"] if isinstance(ours.get("failed"), bool) else None
        steps = document["steps"] if isinstance(document.get("steps"), list) else [None]
        # A continuation's own totals count all that came before it again.
        if not self.follows(document) and not any(s.get("metrics") for s in as_records(steps)):
            final = as_record(document.get("final_metrics"))
            conversation.totals = (
                as_count(final.get("total_prompt_tokens")),
                as_count(final.get("total_completion_tokens")),
            )
        for step in steps:
            try:
                self._step(conversation, as_record(step), as_record(document.get("agent")))
            except Skip as skip:
                self.skipped[str(skip)] += 1
        conversation.close()
        if conversation.id and (later := as_name(document.get("continued_trajectory_ref"))):
            link = (conversation.id, conversation.is_subagent)
            self._expect(later, link)
            self.state.parents[self._session(document)] = link
        return conversation.id

    def _step(self, conversation: ConversationBuilder, step: Record, agent: Record) -> None:
        if step.get("is_copied_context"):
            raise Skip("repeated")
        model = step.get("model_name") or agent.get("model_name")
        _add_step(conversation, step, "\n".join(texts(step.get("message"))), model)
        for result in as_records(as_record(step.get("observation")).get("results")):
            text, call = (
                result_text(result.get("content")),
                conversation.find(result.get("source_call_id")),
            )
            if call:
                conversation.answer(call, text, _failed(result, step, text))
            else:
                conversation.say("system", text, step.get("timestamp"))
            for reference in as_records(result.get("subagent_trajectory_ref")):
                if conversation.id and (file := as_name(reference.get("trajectory_path"))):
                    self._expect(file, (conversation.id, True))

    def _expect(self, name: str, link: tuple[str, bool]) -> None:
        """Notes the parent of a file that the log refers to, in case that file is read later.

        A log may name any path, so the file is never opened just because it is named.
        """
        self.state.parents[self._resolved(name)] = link
        self.state.related.add(self._resolved(name))

    def _resolved(self, name: str) -> str:
        return os.path.normpath(self.path.parent.resolve() / name)

    def _session(self, document: Record) -> tuple[str, str | None]:
        return self._resolved("."), as_name(document.get("session_id"))


class AtifDraftLog(LogParser):
    """Reads only the texts and token counts of the v2 draft, since the draft may still change."""

    format = "atif-v2-draft"

    def __init__(self, path: Path, state: ReadState) -> None:
        super().__init__(path, state)
        self._conversation: ConversationBuilder | None = None

    @staticmethod
    def recognizes(record: Record) -> bool:
        version = as_name(as_record(record.get("meta")).get("schema_version"))
        return (version or "").startswith("ATIF-v2.")

    def take(self, record: Record) -> None:
        event, name = as_record(record.get("event")), as_name(record.get("trajectory_id"))
        if "step" not in event:
            if "trajectory" in event or self.recognizes(record):
                return
            raise Skip("unknown type")
        if self._conversation is None or self._conversation.name != name:
            self.finish()
            self._conversation = ConversationBuilder(self, name)
        step = as_record(event["step"]) | {"timestamp": event.get("timestamp")}
        parts = texts(step.get("content"))
        _add_step(self._conversation, step, "\n".join(parts), None)
        if len(as_records(step.get("content"))) > len(parts):
            raise Skip("content other than text")

    def finish(self) -> None:
        if self._conversation:
            self._conversation.close()


def _add_step(conversation: ConversationBuilder, step: Record, text: str, model: Any) -> None:
    source, at = step.get("source"), step.get("timestamp")
    if source in ("user", "system"):
        conversation.say("user" if source == "user" else "system", text, at)
        return
    if source != "agent":
        raise Skip("malformed")
    reply, metrics = conversation.reply(None, at, model), as_record(step.get("metrics"))
    conversation.write(reply, text)
    reply.tokens = (
        as_count(metrics.get("prompt_tokens", metrics.get("input_tokens"))),
        as_count(metrics.get("completion_tokens", metrics.get("output_tokens"))),
        as_count(metrics.get("cached_tokens")),
    )
    for call in as_records(step.get("tool_calls")):
        arguments = call.get("arguments")
        if as_record(call.get("extra")).get("arguments_wrapped"):
            arguments = as_record(arguments).get("input")
        conversation.call(reply, call.get("tool_call_id"), call.get("function_name"), arguments)


def _failed(result: Record, step: Record, text: str) -> bool:
    """Returns whether a call failed. ATIF has no such field; Harbor and `export` use `extra`."""
    for extra in (as_record(result.get("extra")), as_record(step.get("extra"))):
        for key in ("is_error", "tool_result_is_error"):
            if isinstance(extra.get(key), bool):
                return bool(extra[key])
    return reports_failure(text)
