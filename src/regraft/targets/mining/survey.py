"""From logs to the episodes of one project, and what they say of its skills.

Which skill is behind what keeps going wrong: one that exists, one that is missing, or none.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from regraft import logs
from regraft.engine.edits import skills
from regraft.engine.edits.skills import Skill
from regraft.home import expanded
from regraft.progress import Progress
from regraft.targets import agents
from regraft.targets.config.setup import Setup
from regraft.targets.mining import topics
from regraft.targets.mining.episodes import Episode, episodes
from regraft.targets.mining.mining import minable
from regraft.trajectory import Trajectory

WEIGHTS = {"failure": 3, "recovery": 2, "loop": 1, None: 0}
# Of a skill's name and description, for a request that it should have been used on.
SHARED_WORDS = 2
# A draft is for what recurs.
FEWEST_FOR_A_DRAFT = 2

PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Finding:
    skill: str
    is_draft: bool
    episodes: Sequence[Episode]  # those that went well too, since a fix must keep them

    @property
    def troubles(self) -> Counter[str]:
        return Counter(episode.trouble for episode in self.episodes if episode.trouble)

    @property
    def used(self) -> int:
        return sum(self.skill in episode.skills for episode in self.episodes)

    @property
    def weight(self) -> int:
        """Trouble after reading a skill says more of it than trouble on its subject does."""
        return sum(WEIGHTS[e.trouble] * (1 + (self.skill in e.skills)) for e in self.episodes)

    @property
    def usual_error(self) -> str:
        errors = Counter(episode.error for episode in self.episodes if episode.error)
        return max(errors, key=errors.__getitem__, default="")


def find_causes(episodes: Sequence[Episode], skills: Mapping[str, Skill]) -> list[Finding]:
    """Those with any trouble, the worst first."""
    subjects = {name: set(topics.words(f"{name} {s.description}")) for name, s in skills.items()}
    by_skill: defaultdict[str, list[Episode]] = defaultdict(list)
    loose = []
    for episode in episodes:
        owners = sorted(episode.skills & skills.keys()) or _meant_for(episode, subjects)
        for name in owners:
            by_skill[name].append(episode)
        if not owners:
            loose.append(episode)
    found = [Finding(name, False, own) for name, own in by_skill.items()]
    found += [draft for draft in _draft(loose) if draft.skill not in skills]
    return sorted((one for one in found if one.weight), key=lambda one: (-one.weight, one.skill))


def about(name: str, episodes: Sequence[Episode], skills: Mapping[str, Skill]) -> Finding:
    """For a skill that a person chose, whether or not it has trouble or exists."""
    skill = skills.get(name)
    subject = {name: set(topics.words(f"{name} {skill.description if skill else ''}"))}
    own = [e for e in episodes if name in e.skills or _meant_for(e, subject)]
    return Finding(name, skill is None, own)


def _meant_for(episode: Episode, subjects: Mapping[str, set[str]]) -> list[str]:
    asked = set(topics.words(episode.request))
    fitting = [
        (shared, name)
        for name, subject in subjects.items()
        if (shared := len(asked & subject)) >= max(1, min(SHARED_WORDS, len(subject)))
    ]
    return [max(fitting)[1]] if fitting else []


def _draft(episodes: Sequence[Episode]) -> list[Finding]:
    """Named for the word that has the most trouble, and the word that most often goes with it."""
    troubled = [(topics.words(e.request), WEIGHTS[e.trouble]) for e in episodes if e.trouble]
    weights: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for words, weight in troubled:
        named = [word for word in words if word.isascii() and len(word) < 30]
        weights.update(dict.fromkeys(named, weight))
        counts.update(named)
    top = next((w for w, _ in weights.most_common() if counts[w] >= FEWEST_FOR_A_DRAFT), None)
    if top is None:
        return []
    beside = Counter(w for words, _ in troubled if top in words for w in words if w in counts)
    name = "-".join(word for word, count in beside.most_common(2) if count == counts[top])
    return [Finding(name, True, about(name, episodes, {}).episodes)]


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
        return about(folder.name, self.episodes, own).episodes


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
    findings = find_causes(kept, known)
    return Survey(paths, len(read), skipped, kept, left_out, folders, known, findings)


def usual_logs(presets: Sequence[str]) -> list[Path]:
    places = (agents.PRESETS[preset].traits.logs for preset in presets)
    return [path for place in places if place and (path := expanded(place)).is_dir()]


def _read(folders: dict[str, Path]) -> dict[str, Skill]:
    return {
        name: skills.read((at / skills.FILE).read_bytes(), name) for name, at in folders.items()
    }
