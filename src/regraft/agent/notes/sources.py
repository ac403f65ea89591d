"""What notes are learned from: the agent's own conversations, and other agents' logs."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from regraft import canonical, logs
from regraft.agent.notes import lessons
from regraft.agent.notes.notebook import Notebook
from regraft.progress import Progress
from regraft.redaction import Redactor
from regraft.store import agent_events
from regraft.store.events import Event
from regraft.trajectory import Step, ToolCall, Trajectory
from regraft.wording import counted

OWN_FORMAT = "regraft"
RELAYED = "[from /"  # begins a message that a generation sent in the owner's place
SPEAKERS = {"user": "the owner", "agent": "the agent"}
MESSAGE_CHARACTERS, CALL_CHARACTERS = 1500, 200
PROBLEMS_SHOWN = 5
BREAK = "--- Another conversation ---"


def conversations(book: Notebook, after: int = 0) -> list[Trajectory]:
    """Returns this folder's conversations from the event `after` on. The newest is last."""
    every = (
        list(book.record.events(agent_events.ENTRY, subject=n, after=after))
        for n in book.conversations()
    )
    return [*map(conversation, sorted(filter(None, every), key=lambda events: events[-1].seq))]


def conversation(events: Sequence[Event[agent_events.EntryAdded]]) -> Trajectory:
    """Turns entries into a trajectory. A body writes them, so their shape is not trusted."""
    entries = [event.body["entry"] for event in events]
    results = {str(e.get("call")): str(e.get("text")) for e in entries if e["kind"] == "result"}
    steps: list[Step] = []
    for entry in entries:
        text = str(entry.get("text") or "")
        if entry["kind"] == "started":
            call, tool = str(entry["call"]), str(entry.get("tool"))
            made = ToolCall(call, tool, entry.get("brief", ""), results.get(call))
            steps.append(Step("agent", "", (made,)))
        elif entry["kind"] == "owner":
            steps.append(Step("system" if text.startswith(RELAYED) else "user", text))
        # The stock body ends a turn by repeating the model's answer.
        elif entry["kind"] in ("assistant", "done") and steps[-1:] != [Step("agent", text)]:
            steps.append(Step("agent", text))
    return Trajectory(events[0].subject, OWN_FORMAT, tuple(steps))


def from_logs(
    paths: Sequence[Path], folder: Path, progress: Progress, *, any_folder: bool
) -> Iterator[Trajectory]:
    """Yields the logs' trajectories. Other folders' are left out, unless their file is named."""
    named, problems = {path.resolve() for path in paths}, list[str]()
    elsewhere = unread = 0
    for found in logs.read(paths, problems.append):
        is_here = not found.folder or Path(found.folder).is_relative_to(folder)
        unread += sum(found.skipped.values())
        if any_folder or is_here or Path(found.source).resolve() in named:
            yield found
        else:
            elsewhere += 1
    for problem in problems[:PROBLEMS_SHOWN]:
        progress.warn(problem)
    if len(problems) > PROBLEMS_SHOWN:
        progress.warn(
            f"Left out {counted(len(problems), 'file')}; `regraft trajectories` says why."
        )
    if unread:
        progress.warn(f"Lines that could not be read: {unread:,}; `regraft trajectories` says why.")
    if elsewhere:
        left_out = counted(elsewhere, "conversation")
        progress.warn(f"Left out {left_out} of other folders; see --any-folder.")


def ended(trajectory: Trajectory) -> str:
    """Returns a sort key: the time of the last step. Logs with no times keep their order."""
    return max((step.at or "" for step in trajectory.steps), default="")


def stated(trajectory: Trajectory) -> Iterator[tuple[str, str]]:
    """Yields (lesson, who stated it). Tool results are not searched."""
    where = "" if trajectory.format == OWN_FORMAT else f", in {Path(trajectory.source).name}"
    for step in trajectory.steps:
        if step.role in SPEAKERS:
            for text in lessons.stated(step.text):
                yield text, SPEAKERS["agent" if trajectory.is_subagent else step.role] + where


def transcript(trajectories: Iterable[Trajectory], folder: Path, limit: int) -> str:
    """Returns the newest steps that fit in `limit` bytes, without secrets or private paths."""
    redactor, lines = Redactor(), list[str]()

    def cleaned(value: Any, length: int) -> str:
        text = redactor.text(canonical.as_text(value))
        for path, short in ((folder, "."), (Path.home(), "~")):
            text = text.replace(str(path), short) if path.name else text
        return canonical.encodable(canonical.clip(text.strip(), length))

    def newest_first() -> Iterator[str]:
        for trajectory in reversed(list(trajectories)):
            for step in reversed(trajectory.steps):
                for call in reversed(step.calls):
                    made = (
                        cleaned(part, CALL_CHARACTERS) for part in (call.arguments, call.result)
                    )
                    yield f"Tool {cleaned(call.name, CALL_CHARACTERS)}: {' -> '.join(made)}"
                if step.role in SPEAKERS and step.text.strip():
                    yield f"{step.role.capitalize()}: {cleaned(step.text, MESSAGE_CHARACTERS)}"
            yield BREAK

    for line in newest_first():
        if (limit := limit - len(line.encode()) - 1) < 0:
            break
        lines.append(line)
    return "\n".join(reversed(lines)).removeprefix(BREAK).strip()
