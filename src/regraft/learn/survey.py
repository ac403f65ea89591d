"""From logs to the episodes of one project, and what they say of its skills."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from regraft import agents, logs
from regraft.config.setup import Setup
from regraft.home import expanded
from regraft.learn import blame
from regraft.learn.blame import Finding
from regraft.learn.episodes import Episode, episodes
from regraft.learn.mining import minable
from regraft.progress import Progress
from regraft.targets import skills
from regraft.targets.skills import Skill
from regraft.trajectory import Trajectory

PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Survey:
    paths: Sequence[Path]
    conversations: int
    skipped: Counter[str]  # lines, by reason
    episodes: list[Episode]
    left_out: Counter[str]  # episodes, by reason
    folders: dict[str, Path]
    skills: dict[str, Skill]
    findings: list[Finding]

    def about(self, setup: Setup) -> Sequence[Episode]:
        """Instructions that are no skill bear on every task."""
        return self.about_skill(setup.source.root) if setup.skill else self.episodes

    def about_skill(self, folder: Path) -> Sequence[Episode]:
        own = self.skills | _read(skills.find(folder))
        return blame.about(folder.name, self.episodes, own).episodes


def survey(paths: Sequence[Path], project: Path, progress: Progress, *, anywhere: bool) -> Survey:
    skipped, read = Counter[str](), Counter[str]()
    problems = 0

    def tell(problem: str) -> None:
        nonlocal problems
        if (problems := problems + 1) <= PROBLEMS_SHOWN:
            progress.warn(problem)

    def trajectories() -> Iterator[Trajectory]:
        for trajectory in logs.read(paths, tell):
            skipped.update(trajectory.skipped)
            read[trajectory.source] += 1
            progress.advance()
            yield trajectory

    kept, left_out = minable(episodes(trajectories()), project, anywhere=anywhere)
    if problems > PROBLEMS_SHOWN:
        progress.warn(
            f"{problems:,} files were left out. `regraft trajectories --json` on the same paths"
            " names them all."
        )
    folders = skills.find(project)
    # The user's own skills, but not every folder of their home that looks like one.
    for place in (place for place in skills.PLACES if place.startswith(".")):
        folders = skills.find(Path.home() / place) | folders
    known = _read(folders)
    findings = blame.findings(kept, known)
    return Survey(paths, len(read), skipped, kept, left_out, folders, known, findings)


def usual_logs(presets: Sequence[str]) -> list[Path]:
    places = (agents.PRESETS[preset].traits.logs for preset in presets)
    return [path for place in places if place and (path := expanded(place)).is_dir()]


def _read(folders: dict[str, Path]) -> dict[str, Skill]:
    return {
        name: skills.read((at / skills.FILE).read_bytes(), name) for name, at in folders.items()
    }
