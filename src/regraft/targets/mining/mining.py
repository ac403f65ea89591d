"""Turns episodes into cases: the request, the workspace as it was then, and the check."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from regraft import canonical, git
from regraft.cases.case import Bundle, Task
from regraft.errors import InputError
from regraft.progress import Progress
from regraft.sandbox import programs
from regraft.sandbox.workers import Placement, Workers
from regraft.targets import agents
from regraft.targets.agents import replay
from regraft.targets.agents.target import AgentTarget
from regraft.targets.config.setup import Setup
from regraft.targets.mining import checks, mined_file, topics
from regraft.targets.mining.episodes import Episode

MAX_CASES = 200  # at a time: more than anyone reviews, or pays to replay
NOT_FOUND = "exited with code 127"


@dataclass
class MiningResult:
    """The new cases, and how many episodes were left out."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # by reason


def minable(
    episodes: Sequence[Episode], project: Path, *, anywhere: bool
) -> tuple[list[Episode], Counter[str]]:
    """Returns the episodes that can become cases, and counts of the others by reason.

    A log may name any folder, and a workspace is shown to a model. So folders outside the project
    need the consent `anywhere`.
    """
    kept, left_out = [], Counter[str]()
    for episode in episodes:
        folder = _folder(episode)
        if episode.incomplete:
            left_out["go on from something that the logs lack, or are too long"] += 1
        elif folder and not anywhere and not folder.is_relative_to(project.resolve()):
            left_out["were in folders outside this project (--any-folder takes them)"] += 1
        else:
            kept.append(episode)
    return kept, left_out


class Miner:
    """Makes cases from episodes, and tries each case's check in a sandbox."""

    def __init__(self, setup: Setup, workspace: Path | None, progress: Progress) -> None:
        """`workspace` is used for episodes whose folder is not on this machine."""
        self._setup, self._progress = setup, progress
        self._fallback = workspace and workspace.resolve()
        assert setup.surroundings and isinstance(setup.target, AgentTarget)
        self._target = setup.target
        self._workspaces = setup.surroundings.workspaces
        self._workers = Workers(Placement())
        self._tried: dict[str, str | None] = {}

    def mine(self, episodes: Sequence[Episode]) -> MiningResult:
        """Adds the episodes to the mined file. If a request was made twice, the newer is used."""
        path, mined = self._setup.mined, MiningResult()
        mined_file.check_appendable(path)
        earlier = [row.cells for row in mined_file.read(path)]
        known = {row.get("id") for row in earlier}
        newest = {_id(e): e for e in sorted(episodes, key=lambda episode: episode.at or "")}
        new = [episode for name, episode in reversed(newest.items()) if name not in known]
        mined.left_out["repeat a request, or were mined before"] = len(episodes) - len(new)
        mined.left_out[f"are past the newest {MAX_CASES}"] = len(new) - MAX_CASES
        if new:
            # A missing program is the config's fault, so it raises here and is not noted in each
            # case.
            for name in agents.programs_for(self._target.agent):
                programs.find(name)
            self._progress.stage("Trying each check before any work", len(new[:MAX_CASES]))
        for episode in new[:MAX_CASES]:
            mined.rows.append(self._row(episode))
            self._progress.advance()
        _set_lane_groups(earlier[-10 * MAX_CASES :], mined.rows)
        mined_file.add(path, mined.rows)
        return MiningResult(mined.rows, +mined.left_out)

    def _row(self, episode: Episode) -> dict[str, Any]:
        row: dict[str, Any] = {"id": _id(episode), "input": _request(episode)}
        if folder := _folder(episode) or self._fallback:
            try:
                columns, workspace = self._workspace(episode, folder)
                row |= columns | self._check(episode, workspace)
            except InputError as error:
                row["unchecked"] = str(error)
        else:
            row["unchecked"] = "the log names no folder that this machine has (see --workspace)"
        if episode.needs:
            row["needs"] = sorted(episode.needs)
        source = f"{Path(episode.source).name} {episode.at or ''}".strip()
        return row | {"trouble": episode.trouble or "none", "source": source}

    def _workspace(self, episode: Episode, folder: Path) -> tuple[dict[str, str], Bundle]:
        """Returns the columns that locate the workspace, and its files.

        It uses the commit at the time of the episode if there is one, and else the present files.
        """
        commit = episode.commit
        if not (commit and git.is_id(commit) and git.has_commit(folder, commit)):
            commit = episode.at and git.commit_before(folder, episode.at)
        columns = {"workspace": os.path.relpath(folder, self._setup.mined.parent.resolve())}
        if commit and (then := self._workspaces.read(folder, commit)).files:
            return columns | {"commit": commit}, then
        now = self._workspaces.read(folder)
        return columns | {"fingerprint": now.fingerprint[:16]}, now

    def _check(self, episode: Episode, workspace: Bundle) -> dict[str, Any]:
        """Returns the columns for the case's check, or `unchecked` with the reason for none."""
        if not (command := episode.check):
            return {"unchecked": "the agent ran no test or check"}
        found = checks.files_of_check(command, _request(episode), workspace.files)
        if found is None:
            return {"unchecked": f"the files of `{command}` were not there when the task began"}
        task = Task(workspace, "", command, tuple(found.checks), tuple(found.frozen))
        if task.digest not in self._tried:
            self._tried[task.digest] = self._objection(task)
        if objection := self._tried[task.digest]:
            return {"unchecked": objection}
        return {"verify": command, "checks": found.checks, "frozen": found.frozen}

    def _objection(self, task: Task) -> str | None:
        """Returns why the check is unusable, or None. It must start, and fail before any work."""
        target = self._target
        job = replay.check_job(target, task, task.for_agent(), self._setup.secret)
        ended = self._workers.run(target.isolation, job, local=True)
        if not ended.failure:
            return f"`{task.verify}` passes before any work is done, so it shows nothing"
        if ended.failure == NOT_FOUND or b": No module named " in ended.stderr:
            return (
                f"`{task.verify}` does not start in the sandbox; add its program to agent.programs"
                " (by its absolute path, for one in a .venv or node_modules), delete the case from"
                " the mined file, and mine again"
            )
        return None


def _folder(episode: Episode) -> Path | None:
    folder = Path(episode.folder or "")
    return folder.resolve() if folder.is_absolute() and os.path.isdir(folder) else None  # noqa: PTH112


def _request(episode: Episode) -> str:
    return checks.relative_to(episode.request, episode.folder)


def _id(episode: Episode) -> str:
    return canonical.digest(_request(episode))[:12]


def _set_lane_groups(earlier: Sequence[dict[str, Any]], new: Sequence[dict[str, Any]]) -> None:
    """Puts near-duplicate requests in one `lane_group`, so that they share a lane.

    Follow-ups are ignored, so a request with them matches the same request without.
    """
    rows = [*earlier, *new]
    asked = [canonical.as_text(row.get("input")).partition("\n\nFollow-up: ")[0] for row in rows]
    for row, first in list(zip(rows, topics.first_duplicates(asked), strict=True))[len(earlier) :]:
        row["lane_group"] = rows[first].get("lane_group") or rows[first].get("id")
