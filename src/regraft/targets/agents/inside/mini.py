"""Runs mini-swe-agent and prints its last answer, which it saves only in its trajectory."""

import json
import subprocess
import sys
from pathlib import Path


def main() -> int | str:
    saved = Path(__file__).with_name("trajectory.json")
    if code := subprocess.run([*sys.argv[1:], "--output", saved], stdout=sys.stderr).returncode:
        return code if code > 0 else 128 - code
    trajectory = json.loads(saved.read_bytes())
    if (status := trajectory["info"]["exit_status"]) != "Submitted":
        return f"mini-swe-agent gave up: {status}"
    # The agent's prompt tells it to submit nothing, so the answer is usually its last message.
    said = [
        each.get("content") for each in trajectory["messages"] if each.get("role") == "assistant"
    ]
    answer = trajectory["info"]["submission"].strip() or next(filter(None, reversed(said)), "")
    sys.stdout.buffer.write(f"{answer}\n".encode(errors="replace"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
