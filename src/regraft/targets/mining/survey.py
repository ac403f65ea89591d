"""Reads logs into a project's episodes, and finds the skills behind what keeps going wrong.

The cause may be a skill that exists, a skill that is missing, or no skill at all.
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
from regraft.targets.mining.episodes import Episode, split_into_episodes
from regraft.targets.mining.mining import minable
from regraft.trajectory import Trajectory

WEIGHTS = {"failure": 3, "recovery": 2, "loop": 1, None: 0}
# A request is on a skill's subject if it shares this many words with its name and description.
SHARED_WORDS = 2
# A new skill is suggested only for trouble that recurs.
MIN_EPISODES_FOR_DRAFT = 2

PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class SkillFinding:
    """A skill, and the episodes that used it or were on its subject."""

    skill: str
    is_draft: bool  # the skill does not exist yet
    episodes: Sequence[Episode]  # includes those that went well, since a fix must keep them

    @property
    def troubles(self) -> Counter[str]:
        return Counter(episode.trouble for episode in self.episodes if episode.trouble)

    @property
    def used(self) -> int:
        """How many of the episodes read the skill."""
        return sum(self.skill in episode.skills for episode in self.episodes)

    @property
    def weight(self) -> int:
        """How much trouble the skill has. It counts double where the agent read the skill."""
        return sum(WEIGHTS[e.trouble] * (2 if self.skill in e.skills else 1) for e in self.episodes)

    @property
    def usual_error(self) -> str:
        errors = Counter(episode.error for episode in self.episodes if episode.error)
        return max(errors, key=errors.__getitem__, default="")


def find_causes(episodes: Sequence[Episode], skills: Mapping[str, Skill]) -> list[SkillFinding]:
    """Returns a finding for each existing or missing skill with trouble, the worst first."""
    subjects = {
        name: set(topics.subject_words(f"{name} {s.description}")) for name, s in skills.items()
    }
    by_skill: defaultdict[str, list[Episode]] = defaultdict(list)
    unassigned = []
    for episode in episodes:
        owners = sorted(episode.skills & skills.keys()) or _best_matching_skill(episode, subjects)
        for name in owners:
            by_skill[name].append(episode)
        if not owners:
            unassigned.append(episode)
    found = [SkillFinding(name, False, of_skill) for name, of_skill in by_skill.items()]
    found += [draft for draft in _suggest_new_skill(unassigned) if draft.skill not in skills]
    return sorted((one for one in found if one.weight), key=lambda one: (-one.weight, one.skill))


def finding_for(
    name: str, episodes: Sequence[Episode], skills: Mapping[str, Skill]
) -> SkillFinding:
    """Returns the finding for a skill that a person chose, even if it has no trouble or is new."""
    skill = skills.get(name)
    subject = {name: set(topics.subject_words(f"{name} {skill.description if skill else ''}"))}
    own = [e for e in episodes if name in e.skills or _best_matching_skill(e, subject)]
    return SkillFinding(name, skill is None, own)


def _best_matching_skill(episode: Episode, subjects: Mapping[str, set[str]]) -> list[str]:
    """Returns the skill whose subject best fits the request, as a list of at most one."""
    asked = set(topics.subject_words(episode.request))
    fitting = [
        (shared, name)
        for name, subject in subjects.items()
        if (shared := len(asked & subject)) >= max(1, min(SHARED_WORDS, len(subject)))
    ]
    return [max(fitting)[1]] if fitting else []


def _suggest_new_skill(episodes: Sequence[Episode]) -> list[SkillFinding]:
    """Suggests at most one new skill, for episodes that match no existing one.

    It is named after the word with the most trouble, and the word that always goes with it, if any.
    """
    troubled = [
        (topics.subject_words(e.request), WEIGHTS[e.trouble]) for e in episodes if e.trouble
    ]
    weights: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for words, weight in troubled:
        named = [word for word in words if word.isascii() and len(word) < 30]
        weights.update(dict.fromkeys(named, weight))
        counts.update(named)
    top = next((w for w, _ in weights.most_common() if counts[w] >= MIN_EPISODES_FOR_DRAFT), None)
    if top is None:
        return []
    beside = Counter(w for words, _ in troubled if top in words for w in words if w in counts)
    name = "-".join(word for word, count in beside.most_common(2) if count == counts[top])
    return [SkillFinding(name, True, finding_for(name, episodes, {}).episodes)]


@dataclass(frozen=True)
class LogSurvey:
    """What the logs show about a project and its skills."""

    paths: Sequence[Path]
    conversations: int
    skipped: Counter[str]  # lines, by reason
    episodes: list[Episode]
    left_out: Counter[str]  # episodes, by reason
    folders: dict[str, Path]  # of each skill, by name
    skills: dict[str, Skill]
    findings: list[SkillFinding]

    def about(self, setup: Setup) -> Sequence[Episode]:
        """Returns the episodes that concern the target: all of them, unless it is a skill."""
        return self.about_skill(setup.source.root) if setup.skill else self.episodes

    def about_skill(self, folder: Path) -> Sequence[Episode]:
        """Returns the episodes that concern the skill in this folder."""
        own = self.skills | _read_skills(skills.find(folder))
        return finding_for(folder.name, self.episodes, own).episodes


def survey_logs(
    paths: Sequence[Path], project: Path, progress: Progress, *, anywhere: bool
) -> LogSurvey:
    """Reads the logs at `paths`. With `anywhere`, work outside the project counts too."""
    skipped, read = Counter[str](), Counter[str]()
    problems = 0

    def warn(problem: str) -> None:
        nonlocal problems
        if (problems := problems + 1) <= PROBLEMS_SHOWN:
            progress.warn(problem)

    def trajectories() -> Iterator[Trajectory]:
        for trajectory in logs.read(paths, warn):
            skipped.update(trajectory.skipped)
            read[trajectory.source] += 1
            progress.advance()
            yield trajectory

    kept, left_out = minable(split_into_episodes(trajectories()), project, anywhere=anywhere)
    if problems > PROBLEMS_SHOWN:
        progress.warn(
            f"{problems:,} files were left out. `regraft trajectories --json` on the same paths"
            " names them all."
        )
    folders = skills.find(project)
    # The user's own skills, but not every folder of their home that looks like one.
    for place in (place for place in skills.PLACES if place.startswith(".")):
        folders = skills.find(Path.home() / place) | folders
    known = _read_skills(folders)
    findings = find_causes(kept, known)
    return LogSurvey(paths, len(read), skipped, kept, left_out, folders, known, findings)


def default_log_folders(presets: Sequence[str]) -> list[Path]:
    """Returns the default log folders of these agents that exist on this machine."""
    places = (agents.PRESETS[preset].traits.logs for preset in presets)
    return [path for place in places if place and (path := expanded(place)).is_dir()]


def _read_skills(folders: dict[str, Path]) -> dict[str, Skill]:
    return {
        name: skills.read((at / skills.FILE).read_bytes(), name) for name, at in folders.items()
    }
