"""Reads AWorld's logs: a line for each task, with a Python literal around the JSON of its steps."""

import ast
import warnings
from datetime import UTC, datetime
from typing import Any

from regraft.logs.conversation import ConversationBuilder
from regraft.logs.lines import (
    Record,
    Skip,
    as_count,
    as_json,
    as_name,
    as_record,
    as_records,
    parse_json,
    result_text,
    texts,
)
from regraft.logs.log import LogParser

_PARENT_KEYS = ("parent_task_id", "previous_task_id", "parent_id")


def _parse(line: str) -> Any:
    start = line.find("{'")
    if start < 0 or line.startswith('{"'):
        return parse_json(line)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(line[start : line.rfind("}") + 1])
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError from error
    # A literal can hold what JSON cannot, and AWorld writes nothing but texts and flags.
    return {key: item for key, item in as_record(value).items() if isinstance(item, str | int)}


class AWorldLog(LogParser):
    format = "aworld"

    @staticmethod
    def parse(line: str) -> Any:
        return _parse(line)

    @staticmethod
    def recognizes(record: Record) -> bool:
        return "task_id" in record and "trajectory" in record

    def take(self, record: Record) -> None:
        if not self.recognizes(record):
            raise Skip("unknown type")
        items = [i for i in as_records(as_json(record["trajectory"])) if "action" in i]
        if not items:
            raise Skip("malformed")
        task, facts = as_name(record["task_id"]), as_record(items[0].get("meta")) | record
        conversation = ConversationBuilder(self, task)
        if conversation.repeats((task, result_text(record["trajectory"]))):
            raise Skip("repeated")
        conversation.is_subagent = record.get("is_sub_task") is True
        session = (self.format, as_name(facts.get("session_id")))
        named = (as_name(facts.get(key)) for key in _PARENT_KEYS)
        before, _ = self.state.parents.get(session, (None, False))
        conversation.parent = next(filter(None, named), before)
        conversation.totals = _totals(task, record.get("llm_calls"))
        _add_task(conversation, items[0])
        for item in items:
            _add_step(conversation, item)
        # The status is "None" however a task ended, so only one that never ended is known to fail.
        ended = as_record(items[-1]["action"]).get("is_agent_finished") in (True, "True", "true")
        status = as_record(items[-1].get("reward")).get("status")
        conversation.failed = True if not ended or status in ("failed", "error") else None
        conversation.close()
        if session[1] and conversation.id and not conversation.is_subagent:
            self.state.parents[session] = (conversation.id, False)


def _add_task(conversation: ConversationBuilder, item: Record) -> None:
    state, at = as_record(item.get("state")), _time(item)
    for message in as_records(state.get("messages")):
        if message.get("role") == "system":
            conversation.say("system", "\n".join(texts(message.get("content"))), at)
    asked = state.get("input")
    conversation.say("user", result_text(as_record(asked).get("content", asked)), at)


def _add_step(conversation: ConversationBuilder, item: Record) -> None:
    """Adds one step. Its state holds the results of the previous step's calls."""
    state, action = as_record(item.get("state")), as_record(item["action"])
    _add_results(conversation, as_records(as_record(state.get("input")).get("action_result")))
    _add_results(
        conversation, [m for m in as_records(state.get("messages")) if m.get("role") == "tool"]
    )
    step = conversation.reply(None, _time(item))
    conversation.write(step, result_text(action.get("content")))
    for call in as_records(action.get("tool_calls")):
        function = as_record(call.get("function"))
        arguments = as_json(function.get("arguments"))
        conversation.call(step, call.get("id"), function.get("name"), arguments)
    _add_results(conversation, as_records(as_record(item.get("reward")).get("tool_outputs")))


def _add_results(conversation: ConversationBuilder, results: list[Record]) -> None:
    for result in results:
        call = conversation.find(result.get("tool_call_id"))
        if call and call.result is None:
            # `success` is false unless a tool sets it, so only `error` shows a failure.
            error = result.get("error") if result.get("error") != "None" else None
            conversation.answer(call, result_text(result.get("content") or error), bool(error))


def _totals(task: str | None, calls: Any) -> tuple[int | None, int | None]:
    """Returns the task's own input and output tokens.

    Its list of model calls also has those of its sub-tasks, which have their own lines.
    """
    own = (call for call in as_records(as_json(calls)) if call.get("task_id") in (None, task))
    usages = [usage for call in own if (usage := as_record(call.get("usage_normalized")))]
    if not usages:
        return None, None
    return (
        sum(as_count(usage.get("prompt_tokens")) or 0 for usage in usages),
        sum(as_count(usage.get("completion_tokens")) or 0 for usage in usages),
    )


def _time(item: Record) -> str | None:
    try:
        return datetime.fromtimestamp(as_record(item.get("meta"))["execute_time"], UTC).isoformat()
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return None
