"""The checking files of sealed cases. A check that can read them may print them."""

from collections.abc import Sequence
from pathlib import Path

from regraft.cases.case import DEVELOPMENT, Case


class SealedChecks:
    def __init__(self, cases: Sequence[Case]) -> None:
        tasks = [case.task for case in cases if case.task and case.lane != DEVELOPMENT]
        self._paths = {Path(task.origin, path) for task in tasks for path in task.checks}
        self._folders = {folder for path in self._paths for folder in path.parents}

    def in_reach_of(self, case: Case) -> bool:
        """Whether the case's `verify` is given any of them."""
        if not (task := case.task) or not task.verify:
            return False
        given = (Path(task.origin, path) for path in (*task.checks, *task.frozen))
        return any(
            path in self._folders or not self._paths.isdisjoint((path, *path.parents))
            for path in given
        )
