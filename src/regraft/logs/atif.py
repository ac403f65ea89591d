"""Writes a trajectory in the Agent Trajectory Interchange Format."""

import json
from typing import Any

from regraft.logs.lines import Record
from regraft.trajectory import Step, ToolCall, Trajectory

VERSION = "ATIF-v1.8"
_KEPT = ("format", "folder", "commit", "branch", "parent", "is_subagent", "failed")


def export(trajectory: Trajectory) -> dict[str, Any]:
    """ATIF v1.8, which refuses unknown keys: what it has no field for goes under `extra`."""
    steps = trajectory.steps or (Step("system", ""),)  # it also refuses to have none
    return {
        "schema_version": VERSION,
        "session_id": trajectory.id,
        "trajectory_id": trajectory.id,
        "agent": {"name": trajectory.format, "version": "unknown"},
        "steps": [_export_step(number, step) for number, step in enumerate(steps, 1)],
        "final_metrics": _present(
            total_prompt_tokens=trajectory.input_tokens,
            total_completion_tokens=trajectory.output_tokens,
            total_steps=len(steps),
        ),
        "extra": {"regraft": _present(**{name: getattr(trajectory, name) for name in _KEPT})},
    }


def is_export(data: bytes) -> bool:
    return "regraft" in json.loads(data)["extra"]


def _export_step(number: int, step: Step) -> Record:
    said = _present(step_id=number, timestamp=step.at, source=step.role, message=step.text)
    if step.role != "agent":
        return said
    results = [
        _present(source_call_id=call.id, content=call.result, extra={"is_error": call.failed})
        for call in step.calls
        if call.result is not None or call.failed
    ]
    metrics = _present(
        prompt_tokens=step.input_tokens,
        completion_tokens=step.output_tokens,
        cached_tokens=step.cached_tokens,
    )
    return said | _present(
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


def _present(**fields: Any) -> Record:
    return {name: value for name, value in fields.items() if value is not None}
