"""Makes the case that replays a mistake: the conversation and the files just before it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from regraft import canonical, files, git
from regraft.cases.case import DEVELOPMENT
from regraft.cases.checkpoints import Checkpoint
from regraft.cases.task_rows import Workspaces
from regraft.cases.trace_checks import USUAL_REPLIES, TraceCheck
from regraft.engine.edits import skills
from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.logs.conversation import MAX_RESULT
from regraft.logs.edits import Edit, edits_of
from regraft.logs.tools import commands_in
from regraft.targets.lessons import outside
from regraft.targets.lessons.lesson import Finding, Lesson, moment
from regraft.targets.lessons.sessions import Session
from regraft.trajectory import Step, ToolCall

FOLDER = "checkpoints"  # in the store, which git ignores, since they hold whole conversations
MAX_CONVERSATION = 120_000  # characters, for which every call of every replay pays
MAX_CHANGES = 8 * 2**20
EDIT_SECONDS = 120  # between a logged edit and its file's change, while a person approves it
WHOLE_TURN = 10_000
# The agent's program sends these afresh, and the old instructions must not come with them.
_OWN_CONTEXT = ("<", "# AGENTS.md")


@dataclass(frozen=True)
class Mistake:
    """Where in a session a check fails."""

    session: Session
    request: int  # the step that the agent was answering
    step: int


def mistake_in(session: Session, finding: Finding, check: TraceCheck) -> Mistake | None:
    """Returns where the check fails in the finding's turn, or None if it does not."""
    if finding.mistake is None:
        return None
    typed = [at for at, step in enumerate(session.steps) if step.role == "user"]
    request = max((at for at in typed if at < finding.mistake), default=None)
    if request is None:
        return None
    end = min((at for at in typed if at > finding.mistake), default=len(session.steps))
    whole = check.model_copy(update={"within": WHOLE_TURN})
    # The agent may have done it right earlier in the turn.
    for start in (request, finding.mistake):
        decision = whole.decide(session.steps[start:end], ended=True, top=logged_top(session) or "")
        if (
            decision
            and not (decision.passed or check.misses_mistake(decision.reason))
            and session.steps[start + decision.step].role == "agent"
        ):
            return Mistake(session, request, start + decision.step)
    return None


@dataclass(frozen=True)
class Maker:
    workspaces: Workspaces
    store: Path
    beside: Path  # the folder from which a case's paths start

    def given_to(self, lesson: Lesson, mistake: Mistake) -> Lesson:
        """Returns the lesson with the case for its mistake, or else with why it has none."""
        if not mistake.session.workspace:
            return lesson.changed(
                no_replay="its session's folder is not on this machine (see --workspace)"
            )
        try:
            return lesson.changed(case=self._case(lesson, mistake), no_replay="")
        except InputError as error:
            return lesson.changed(no_replay=str(error))

    def _case(self, lesson: Lesson, mistake: Mistake) -> dict[str, Any]:
        session, workspace = mistake.session, mistake.session.workspace
        assert lesson.check and lesson.place and workspace
        # The agent must get to choose and read a skill, which it did earlier in the turn.
        is_skill = PurePosixPath(lesson.place).name == skills.FILE
        fork = mistake.request + 1 if is_skill else mistake.step
        redone = [step for step in session.steps[fork : mistake.step] if step.role == "agent"]
        commit, changes = self._files_before(session, fork, workspace)
        steps = _conversation(session.steps, mistake.request, fork)
        text = Checkpoint(session.log.format, logged_top(session), steps, changes).dumps()
        path = self.store / FOLDER / f"{canonical.digest(text)[:16]}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        check = lesson.check.model_copy(update={"within": USUAL_REPLIES + len(redone)})
        row = {
            "id": f"lesson-{lesson.id}",
            "input": session.steps[mistake.request].text,
            "workspace": os.path.relpath(workspace, self.beside.resolve()),
            "commit": commit,
            "checkpoint": os.path.relpath(path.resolve(), self.beside.resolve()),
            "trace_check": check.model_dump(exclude_defaults=True),
            **outside.columns(session.steps, session.log.format, fork, mistake.step),
            # Its rule was written from this very mistake.
            "lane": DEVELOPMENT,
        }
        return {name: value for name, value in row.items() if value}

    def _files_before(
        self, session: Session, fork: int, workspace: Path
    ) -> tuple[str | None, dict[str, str | None]]:
        """Returns the commit of that moment, and how the files then differed from it.

        If nothing has been committed since, the folder still has the edits that nobody logged.
        """
        steps, logged = session.steps, session.log.commit
        at = next((step.at for step in reversed(steps[: fork + 1]) if step.at), None)
        commit = at and git.commit_before(workspace, at)
        if logged and git.is_id(logged) and git.has_commit(workspace, logged):
            is_later = (
                commit
                and not git.run(workspace, "merge-base", "--is-ancestor", logged, commit).returncode
            )
            commit = commit if is_later else logged
        base = self.workspaces.read(workspace, commit).files if commit else {}
        head = base and git.run_checked(workspace, "rev-parse", "HEAD")
        if base and commit and not str(head).startswith(commit):
            made = moment(git.run_checked(workspace, "show", "-s", "--format=%cI", commit))
            since = [step for step in steps[:fork] if not step.at or moment(step.at) >= made]
            then = _redone(base, _edits(since, session))
        else:
            now = self.workspaces.read(workspace).files
            earlier, later = (list(_edits(part, session)) for part in (steps[:fork], steps[fork:]))
            unlogged = _changed_otherwise(base, now, session, fork, workspace)
            then = _undone(now, base, earlier, later, unlogged)
            commit, base = (commit, base) if base else (None, now)
        changes = _texts(base, then)
        if sum(len(text or "") for text in changes.values()) > MAX_CHANGES:
            raise InputError(f"its workspace has over {MAX_CHANGES >> 20} MiB of uncommitted text")
        return commit or None, changes


def logged_top(session: Session) -> str | None:
    """Returns the workspace as the log spells it. The session may have begun in a subfolder."""
    folder, top = session.log.folder, session.workspace
    if folder and top and (real := Path(os.path.realpath(folder))).is_relative_to(top):
        return folder.removesuffix(str(real).removeprefix(str(top)))
    return folder


def _conversation(steps: Sequence[Step], request: int, fork: int) -> tuple[Step, ...]:
    """Returns the request and as many of the last steps before the fork as fit."""
    steps = [replace(step, calls=tuple(map(_shortened, step.calls))) for step in steps[: fork + 1]]
    kept, room = {request}, MAX_CONVERSATION - len(steps[request].text)
    for at in reversed(range(fork)):
        step = steps[at]
        is_context = step.role == "system" and step.text.lstrip().startswith(_OWN_CONTEXT)
        # What follows a slash command is its text.
        is_task = at and steps[at - 1].role == "user" and steps[at - 1].text.startswith("/")
        if at == request or (is_context and not is_task):
            continue
        calls = ([call.arguments, call.result] for call in step.calls)
        if (room := room - len(step.text) - sum(len(canonical.as_text(c)) for c in calls)) < 0:
            break
        kept.add(at)
    # A conversation begins with a request. If that is the last step too, it is simply sent,
    # unless it would be taken for the one before.
    typed = sorted(at for at in kept if steps[at].role == "user")
    is_repeated = any(steps[at].text == steps[request].text for at in typed[-2:-1])
    last = request if fork == request + 1 and not is_repeated else fork
    return tuple(steps[at] for at in sorted(kept) if typed[0] <= at < last)


def _shortened(call: ToolCall) -> ToolCall:
    return replace(call, result=call.result and canonical.clip(call.result, MAX_RESULT))


def _edits(steps: Iterable[Step], session: Session) -> Iterable[Edit]:
    """Yields the edits that succeeded within the workspace, with paths from its top."""
    top, folder = (
        str(p or "").replace("\\", "/") for p in (logged_top(session), session.log.folder)
    )
    for edit in (e for step in steps for c in step.calls if not c.failed for e in edits_of(c)):
        path = edit.path.replace("\\", "/")
        path = path if path.startswith(("/", top)) and top else f"{folder}/{path}"
        if path.startswith(f"{top}/"):
            try:
                name = files.relative(path.removeprefix(f"{top}/"))
            except InputError:
                continue
            if not files.looks_like_credential(name) and not name.startswith(".git/"):
                yield Edit(name, edit.old, edit.new, edit.everywhere)


def _redone(tree: Tree, edits: Iterable[Edit]) -> dict[str, File]:
    """Returns the files after these edits. One that does not apply is skipped."""
    after = dict(tree)
    for edit in edits:
        if edit.new is None:
            after.pop(edit.path, None)
        elif edit.old is None:
            after[edit.path] = File(edit.new.encode())
        elif edit.old and edit.path in after:
            times = -1 if edit.everywhere else 1
            data = after[edit.path].data.replace(edit.old.encode(), edit.new.encode(), times)
            after[edit.path] = File(data)
    return after


def _changed_otherwise(
    base: Tree, now: Tree, session: Session, fork: int, workspace: Path
) -> set[str]:
    """Returns the files that a shell, a person or another session may have changed since the fork.

    Such a change is often the correction itself, which a replay must not find in place.
    """
    later = session.steps[fork:]
    commands = "\n".join(
        line for step in later for call in step.calls for line in commands_in(call)
    )
    began = moment(later[0].at)
    last_edit = {edit.path: moment(step.at) for step in later for edit in _edits([step], session)}

    def is_changed(path: str) -> bool:
        if began and path in now:
            explained = last_edit[path] + EDIT_SECONDS if path in last_edit else began
            if (modified := (workspace / path).stat().st_mtime) > explained or modified < began:
                return modified > explained
        return PurePosixPath(path).name in commands

    return set(filter(is_changed, files.changed(base, now))) if base else set()


def _undone(
    now: Tree, base: Tree, earlier: list[Edit], later: list[Edit], unlogged: set[str]
) -> dict[str, File]:
    """Returns the files before the `later` edits.

    What cannot be undone, as when a file was written whole, is made again from `base`.
    """
    then, lost = dict(now), set(unlogged)
    for edit in reversed(later):
        file = then.get(edit.path)
        if file and edit.old and edit.new and edit.new.encode() in file.data:
            then = _redone(then, [Edit(edit.path, edit.new, edit.old, edit.everywhere)])
        elif not (file and edit.old and edit.old.encode() in file.data):  # or someone undid it
            lost.add(edit.path)
    written = {edit.path for edit in later if edit.old is None}
    base = base or {path: file for path, file in now.items() if path not in written}
    again = _redone(base, earlier) if lost else {}
    return {p: f for p, f in then.items() if p not in lost} | {p: again[p] for p in lost & {*again}}


def _texts(before: Tree, after: Tree) -> dict[str, str | None]:
    """Returns the changed files' new text. A change to a binary file is left out."""
    changes: dict[str, str | None] = {}
    for path in files.changed(before, after):
        if path not in after:
            changes[path] = None
        elif b"\0" not in after[path].data:
            changes[path] = after[path].data.decode(errors="replace")
    return changes
