"""The repository of `repairs.py`, with a remote, a fake gh and a release command that logs."""

import json
import os
import signal
import sys
import uuid
from pathlib import Path

from tests.support import repairs
from tests.support.command import answer
from tests.support.gh import Hub

ALL = tuple(f"--allow-{x}" for x in ("source-access", "push", "merge", "release", "adopt"))
SOURCE, PUSH, MERGE, RELEASE, ADOPT = ALL
# Passes every test, and fails on three prices.
HARMFUL = repairs.FIXED.replace(
    "def mean(prices):\n", "def mean(prices):\n    assert len(prices) != 3\n"
)


class World:
    """A repository under the repair service, and the commands that tests run on it."""

    def __init__(self, folder, url):
        self.folder, self.root, self.hub = folder, folder / "shop", Hub(folder / "hub")
        self.script, self.log = folder / "release.sh", folder / "failures.jsonl"
        self.script.write_text(f'git rev-parse HEAD >> "{folder}/releases"\n')
        self.log.touch()
        top = (
            f'release = ["sh", "{self.script}"]\nfailures = ["../failures.jsonl"]\nwatch_runs = 10'
        )
        self.config = repairs.shop(self.root, url, top)
        self.store = self.root / ".regraft" / "repair"
        self.first = repairs.git(self.root, "rev-parse", "HEAD")
        self.env = self.hub.start(self.root)

    def ask(self, *words, **options):
        return answer("repair", *words, cwd=self.root, **options)

    def run(self, *flags, **options):
        """Makes one pass, and returns the newest repair."""
        return self.ask("run", *flags, **options)["repairs"][-1]

    def used(self, times=2, **fields):
        """Appends runs with these fields to the file of failures."""
        with self.log.open("a") as log:
            for _ in range(times):
                print(json.dumps({"run": uuid.uuid4().hex} | fields), file=log)

    def configure(self, old, new):
        assert old in self.config.read_text()
        self.config.write_text(self.config.read_text().replace(old, new))

    def push_elsewhere(self, files, branch="main"):
        """Pushes someone else's commit to the remote, and returns its id."""
        other = self.folder / uuid.uuid4().hex
        repairs.git(self.folder, "clone", "--quiet", "--branch", branch, self.hub.bare, other)
        made = repairs.commit(other, files)
        repairs.git(other, "push", "--quiet")
        return made

    @property
    def releases(self):
        path = self.folder / "releases"
        return path.read_text().split() if path.exists() else []

    @property
    def pulls(self):
        return self.hub.state["pulls"]


def die_at_each_step(passed):
    """Runs the command, and kills it at the first point not yet listed in the file `passed`.

    The points are before and after each step of a repair, and just before every other kind of
    event.
    """
    from regraft.store.record import Record
    from regraft.store.target_events import REPAIR
    from regraft.targets.repair.context import RepairContext
    from regraft.ui.cli.main import main

    update, append = RepairContext.update, Record.append_unchecked

    def reach(place):
        if place not in passed.read_text().splitlines():
            with passed.open("a") as file:
                print(place, file=file)
            os.kill(os.getpid(), signal.SIGKILL)

    def updating(context, repair, **changes):
        step = changes.get("stage") or f"{repair.head} {sorted(changes)} {changes.get('reason')}"
        reach(f"before {step}")
        repair = update(context, repair, **changes)
        reach(f"after {step}")
        return repair

    def appending(record, kind, subject, body):
        if kind != REPAIR:
            reach(f"before {kind} {body['key'] if kind == 'mend.asked' else ''}")
        return append(record, kind, subject, body)

    RepairContext.update, Record.append_unchecked = updating, appending
    main()


if __name__ == "__main__":
    die_at_each_step(Path(sys.argv.pop(1)))
