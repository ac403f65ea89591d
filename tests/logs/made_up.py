"""Builds log lines as each agent writes them."""

import json
from itertools import count

from regraft import logs

AT = "2026-01-31T11:00:00.000Z"
KEY = "sk-ant-" + "a1B2c3D4e5" * 4
_numbers = count()


def save(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read(*paths):
    problems = []
    found = list(logs.read(paths, problems.append))
    assert not problems
    return found


def counts(*trajectories):
    return (
        sum(len(list(one.calls())) for one in trajectories),
        sum(one.input_tokens or 0 for one in trajectories),
        sum(one.output_tokens or 0 for one in trajectories),
    )


def said(trajectory, role):
    return [step.text for step in trajectory.steps if step.role == role]


def user(content, **more):
    line = {"type": "user", "sessionId": "s", "uuid": f"u{next(_numbers)}", "cwd": "/shop"}
    return line | {"timestamp": AT, "message": {"role": "user", "content": content}} | more


def assistant(reply, block, output=7, **more):
    usage = {
        "input_tokens": 10,
        "cache_creation_input_tokens": 30,
        "cache_read_input_tokens": 60,
        "output_tokens": output,
    }
    message = {"id": reply, "model": "a-model", "content": [block], "usage": usage}
    return user(None, type="assistant", message=message, **more)


def use(key, **arguments):
    return {"type": "tool_use", "id": key, "name": "Bash", "input": arguments}


def result(key, content, failed=False):
    block = {"type": "tool_result", "tool_use_id": key, "content": content, "is_error": failed}
    return user([block])


def claude_turn(n, text="ok"):
    """One call, 100 tokens in and 7 out."""
    return [
        user(f"task {n}"),
        assistant(f"m{n}", {"type": "text", "text": "On it."}, output=1),
        assistant(f"m{n}", use(f"t{n}", command="ls")),
        result(f"t{n}", text),
    ]


def line(kind, **payload):
    return {"timestamp": AT, "type": kind, "payload": payload}


def message(role, *parts):
    content = [{"type": "input_text", "text": text} for text in parts]
    return line("response_item", type="message", role=role, content=content)


def call(key, output, name="exec_command", arguments='{"cmd": "ls"}'):
    return [
        line("response_item", type="function_call", call_id=key, name=name, arguments=arguments),
        line("response_item", type="function_call_output", call_id=key, output=output),
    ]


def tokens(replies):
    def usage(n):
        return {"input_tokens": 100 * n, "cached_input_tokens": 60 * n, "output_tokens": 7 * n}

    info = {"total_token_usage": usage(replies), "last_token_usage": usage(1)}
    return line("event_msg", type="token_count", info=info)


def codex_turn(n):
    """The nth turn, from 1: one call, 100 tokens in and 7 out."""
    return [
        line("event_msg", type="task_started", turn_id=f"turn {n}"),
        message("user", "go on"),
        line("event_msg", type="user_message", message="go on"),
        line("turn_context", model="a-model"),
        line("event_msg", type="token_count", info=None),
        line("event_msg", type="agent_message", message="On it."),
        message("assistant", "On it."),
        *call(f"c{n}", "ok"),
        tokens(n),
        tokens(n),
    ]


def atif(name="a", **more):
    """One call, 100 tokens in and 7 out."""
    step = {
        "step_id": 2,
        "source": "agent",
        "message": [{"type": "text", "text": "On it."}],
        "tool_calls": [{"tool_call_id": "c", "function_name": "bash", "arguments": {"cmd": "ls"}}],
        "observation": {"results": [{"source_call_id": "c", "content": "Exit code: 2\n"}]},
        "metrics": {"prompt_tokens": 100, "completion_tokens": 7},
    }
    return {
        "schema_version": "ATIF-v1.7",
        "trajectory_id": name,
        "agent": {"name": "an-agent", "version": "1"},
        "steps": [{"step_id": 1, "source": "user", "message": "List it."}, step],
    } | more


def aworld(task, session=None, finished="True", asked="List it.", **more):
    """One call, which fails, 100 tokens in and 7 out."""
    meta = {"session_id": session, "execute_time": 86400.0}
    calls = [{"id": "c", "function": {"name": "mcp", "arguments": '{"path": "."}'}}]
    results = [{"tool_call_id": "c", "content": "", "error": "denied", "success": False}]
    steps = [
        {"meta": meta, "state": {"input": {"content": asked}}, "action": {"tool_calls": calls}},
        {
            "state": {"input": {"action_result": results}},
            "action": {"content": "It's denied.", "is_agent_finished": finished},
            "reward": {"status": "None"},
        },
    ]
    usage = {"prompt_tokens": 100, "completion_tokens": 7}
    asks = [{"task_id": owner, "usage_normalized": usage} for owner in (task, "its sub-task")]
    return {"task_id": task, "trajectory": json.dumps(steps), "llm_calls": json.dumps(asks)} | more
