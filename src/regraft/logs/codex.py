"""Reads Codex's logs: the items sent to the model, and events that repeat much of them."""

import operator
import re
from collections import deque
from pathlib import Path
from typing import Any

from regraft.logs.conversation import ConversationBuilder, OpenCall, OpenStep
from regraft.logs.lines import (
    Record,
    Skip,
    as_count,
    as_json,
    as_name,
    as_record,
    as_records,
    require_record,
    result_text,
    texts,
)
from regraft.logs.log import LogParser, ReadState
from regraft.logs.tools import qualified, reports_failure
from regraft.logs.typed import add_user_message

_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_BOOKKEEPING = ("world_state", "inter_agent_communication_metadata", "token_usage_record")
_SILENT_ITEMS = ("reasoning", "ghost_snapshot", "compaction", "additional_tools")
_STILL_RUNNING = re.compile(r"^Process running with session ID (\d{1,20})$", re.MULTILINE)


class CodexLog(LogParser):
    format = "codex"

    def __init__(self, path: Path, state: ReadState) -> None:
        super().__init__(path, state)
        self._conversation = ConversationBuilder(self, None)
        self._family: str | None = None  # the first of the conversations that were forked in turn
        self._model: Any = None
        self._turn: str | None = None
        self._total: tuple[int, ...] | None = None
        self._reply = 0  # the number of the model's reply that is being read
        self._copied_calls: deque[str | None] = deque(maxlen=100)
        self._script: OpenCall | None = None
        self._running: tuple[str, OpenCall] | None = None

    @staticmethod
    def recognizes(record: Record) -> bool:
        return record.get("type") in _TYPES and isinstance(record.get("payload"), dict)

    @staticmethod
    def follows(record: Record) -> bool:
        return bool(record["payload"].get("forked_from_id"))

    def take(self, record: Record) -> None:
        kind, at = record.get("type"), record.get("timestamp")
        if kind not in _TYPES:
            if kind in _BOOKKEEPING:
                return
            raise Skip("unknown type")
        payload = require_record(record.get("payload"))
        if kind == "response_item":
            self._item(as_name(payload.get("type")) or "", payload, at)
        elif kind == "event_msg":
            self._event(payload, at)
        elif kind == "session_meta":
            self._begin(payload)
        elif kind == "turn_context":
            self._model = payload.get("model")
            self._conversation.folder = self._conversation.folder or as_name(payload.get("cwd"))
        elif summary := as_name(payload.get("message")):
            self._skip_if_copy(summary, self._total)
            self._conversation.say("system", summary, at)

    def finish(self) -> None:
        self._conversation.close()

    def _begin(self, meta: Record) -> None:
        """Reads the metadata.

        Only the first is this conversation's; a fork copies its ancestors'.
        """
        conversation, forked_from = self._conversation, as_name(meta.get("forked_from_id"))
        self._family = forked_from or as_name(meta.get("id"))
        if conversation.name is None:
            git, source = as_record(meta.get("git")), as_record(meta.get("source"))
            spawn = as_record(as_record(source.get("subagent")).get("thread_spawn"))
            started_by = as_name(meta.get("parent_thread_id") or spawn.get("parent_thread_id"))
            conversation.name = as_name(meta.get("id"))
            conversation.parent = started_by or forked_from
            conversation.is_subagent = "subagent" in source
            conversation.is_headless = meta.get("source") == "exec"
            conversation.folder = as_name(meta.get("cwd"))
            conversation.commit = as_name(git.get("commit_hash"))
            conversation.branch = as_name(git.get("branch"))

    def _is_copy(self, *marks: Any) -> bool:
        """Returns whether a line was copied from the conversation that this one was forked from.

        A fork gives its copies new timestamps, so they are recognized by their content.
        """
        key = (self._family, marks)
        return self._family is not None and self._conversation.repeats(key, itself=False)

    def _skip_if_copy(self, *marks: Any) -> None:
        if self._is_copy(*marks):
            raise Skip("repeated")

    def _step(self, at: Any) -> OpenStep:
        return self._conversation.reply(self._reply, at, self._model)

    def _item(self, kind: str, item: Record, at: Any) -> None:
        conversation, key = self._conversation, as_name(item.get("call_id") or item.get("id"))
        if kind in ("message", "agent_message"):
            self._message(item, at)
        elif kind.endswith("_call"):
            given = item.get("arguments", item.get("input", item.get("action")))
            if self._is_copy(kind, key or result_text(given), as_name(given)):
                self._copied_calls.append(key)
                raise Skip("repeated")
            name = qualified(item.get("namespace"), item.get("name") or kind.removesuffix("_call"))
            call = conversation.call(self._step(at), key, name, as_json(given))
            call.failed = item.get("status") == "failed"
            self._script = call if name == "exec" else None
        elif kind.endswith("_output"):
            answered = conversation.find(key)
            if answered is None and key in self._copied_calls:
                raise Skip("repeated")
            self._output(answered, result_text(item.get("output", item.get("tools"))))
        elif kind not in _SILENT_ITEMS:
            raise Skip("unknown type")

    def _message(self, item: Record, at: Any) -> None:
        role, content = as_name(item.get("role")), item.get("content")
        if not isinstance(content, str | list):
            raise Skip("malformed")
        message_texts = texts(content)
        self._skip_if_copy(role, self._turn, self._total, *message_texts)
        if role == "assistant":
            self._conversation.write(self._step(at), "\n".join(message_texts))
            return
        self._reply += 1
        # Newer releases record who wrote each part.
        notes = as_record(item.get("internal_chat_message_metadata_passthrough"))
        parts = as_records(notes.get("content_item_metadata"))
        authors = [as_record(part.get("provenance")).get("type") for part in parts]
        if role == "user" and (not any(authors) or "user" in authors):
            add_user_message(self._conversation, message_texts, at)
        else:
            self._conversation.say("system", "\n".join(message_texts), at)

    def _output(self, call: OpenCall | None, text: str) -> None:
        self._reply += 1
        self._script = None
        failed = reports_failure(text)
        self._conversation.answer(call, text, failed)
        if call is None:
            return
        # A slow command's exit code comes with a later call that waits for it.
        if call.name == "exec_command" and (running := _STILL_RUNNING.search(text[:300])):
            self._running = (running[1], call)
        elif failed and self._running and call.name == "write_stdin":
            session, command = self._running
            command.failed |= str(as_record(call.arguments).get("session_id")) == session

    def _event(self, event: Record, at: Any) -> None:
        kind = event.get("type")
        if kind == "token_count":
            self._count(as_record(event.get("info")), at)
        elif kind == "task_started":
            self._turn = as_name(event.get("turn_id"))
        elif kind == "task_complete":
            self._conversation.failed = True if event.get("error") else None
        elif kind == "item_completed":
            self._call_ended(as_record(event.get("item")), at)
        elif "call_id" in event:
            self._call_ended(event, at)

    def _call_ended(self, end: Record, at: Any) -> None:
        key, result = as_name(end.get("call_id") or end.get("id")), as_record(end.get("result"))
        call = self._conversation.calls.get(key or "")
        if call is None and self._script and ("command" in end or "changes" in end):
            # The calls that a script of the `exec` tool made appear only in these events.
            name, field = ("shell", "command") if "command" in end else ("apply_patch", "changes")
            call = self._conversation.call(self._step(at), key, name, {field: end[field]})
            self._conversation.answer(call, as_name(end.get("aggregated_output")) or "", False)
        elif (
            call is None
            and self._script
            and "tool" in (invoked := as_record(end.get("invocation")) or end)
        ):
            name = f"mcp__{invoked.get('server')}__{invoked['tool']}".replace("-", "_")
            call = self._conversation.call(self._step(at), key, name, invoked.get("arguments"))
            said = result_text(as_record(result.get("Ok", result)).get("content"))
            self._conversation.answer(call, said, False)
        if call:
            call.failed |= (
                end.get("exit_code") not in (None, 0)
                or end.get("success") is False
                or end.get("status") in ("failed", "declined")
                or "Err" in result
                or as_record(result.get("Ok", result)).get("isError") is True
            )

    def _count(self, info: Record, at: Any) -> None:
        """Adds to the step the tokens that were used since the last count.

        Counts are running totals. They repeat, may restart, and in a fork start above 0.
        """
        total, last = _counts(info.get("total_token_usage")), _counts(info.get("last_token_usage"))
        before, self._total = self._total, total or self._total
        if total is not None and total == before:
            return
        spent = last or total
        if total and before:
            grown = tuple(map(operator.sub, total, before))
            spent = grown if min(grown) >= 0 else spent
        elif total and self._conversation.parent is None:
            spent = total
        if spent is None:
            return
        self._skip_if_copy(total, last)
        steps = self._conversation.steps
        step = steps[-1] if steps and steps[-1].role == "agent" else self._step(at)
        sent, written, cached = step.tokens
        step.tokens = (spent[0] + (sent or 0), spent[1] + (written or 0), spent[2] + (cached or 0))


def _counts(usage: Any) -> tuple[int, ...] | None:
    if usage is None:
        return None
    get = require_record(usage).get
    sent, written = as_count(get("input_tokens")), as_count(get("output_tokens"))
    if sent is None or written is None:
        raise Skip("malformed usage")
    return sent, written, as_count(get("cached_input_tokens")) or 0
