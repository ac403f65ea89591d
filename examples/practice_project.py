"""Writes a project with a faulty skill, and made-up Claude Code logs of tasks that failed in it.

    python3 practice_project.py FOLDER

The project's check wants reports in capitals, and the skill does not say so.
"""

import json
import subprocess
import sys
from pathlib import Path

FILES = {
    ".claude/skills/reports/SKILL.md": """\
---
name: reports
description: How to write a weekly report.
---

A report is one line, in a .txt file named after the first word of its topic.
""",
    "tests/check.sh": """\
grep -q . "$1.txt" && ! grep -q "[a-z]" "$1.txt" && exit 0
echo "reports are written in capitals"
exit 1
""",
}
TOPICS = [
    *("apples orchard harvest", "boats harbour repairs", "cows pasture milking"),
    *("ducks pond feeding", "eels river migration", "ferns greenhouse misting"),
    *("goats hillside fencing", "hens coop laying", "ivy wall trimming"),
    *("jam kitchen bottling", "kites beach festival", "lamps street wiring"),
    *("moths attic trapping", "nets pier mending", "owls barn nesting"),
    *("pears cellar storage", "quilts loft stitching", "rope yard splicing"),
]


def conversation(topic):
    """Yields the role and content of each message of one failed task."""
    name = topic.split()[0]
    yield "user", f"Write the weekly report on {topic}."
    calls = [
        ("Skill", {"skill": "reports"}, None),
        ("Bash", {"command": f"echo All is well. > {name}.txt"}, None),
        ("Bash", {"command": f"sh tests/check.sh {name}"}, "reports are written in capitals"),
    ]
    for number, (tool, arguments, error) in enumerate(calls):
        call = f"{name}-{number}"
        result = {"tool_use_id": call, "content": error or "", "is_error": bool(error)}
        yield "assistant", [{"type": "tool_use", "id": call, "name": tool, "input": arguments}]
        yield "user", [{"type": "tool_result", **result}]


def write_log(path, topic, project):
    with path.open("w") as log:
        for number, (role, content) in enumerate(conversation(topic)):
            uuid = f"{path.stem}-{number}"
            message = {"id": uuid, "role": role, "content": content}
            place = {"sessionId": path.stem, "cwd": str(project)}
            print(json.dumps({"type": role, "uuid": uuid, "message": message, **place}), file=log)


def main(folder):
    if folder.exists():
        sys.exit(f"{folder} exists already; name a new folder")
    project, logs = folder / "project", folder / "logs"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True)
        (project / name).write_text(text)
    git = ["git", "-C", project, "-c", "user.name=Practice", "-c", "user.email=me@example.org"]
    for step in (["init", "-q"], ["add", "-Af"], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *step], check=True)
    logs.mkdir()
    for topic in TOPICS:
        write_log(logs / f"{topic.split()[0]}.jsonl", topic, project)
    print(f"Wrote {project}, and {len(TOPICS)} logs in {logs}.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
