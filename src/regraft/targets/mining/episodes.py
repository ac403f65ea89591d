"""Splits conversations into episodes: one request, its follow-ups, and how they went."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from regraft import canonical
from regraft.errors import InputError
from regraft.logs.tools import command_of
from regraft.targets.mining import checks
from regraft.trajectory import Step, ToolCall, Trajectory

# failure: the last check failed. recovery: an earlier step failed. loop: calls were repeated.
Trouble = Literal["failure", "recovery", "loop"]

MAX_EPISODES = 100_000
MAX_REQUEST = 16_000
MAX_FOLLOW_UPS = 8
MAX_NEEDS = 20
# With fewer calls than this, a repeat may be chance.
LOOP_CALLS = 4

_CORRECTION = re.compile(
    r"(no|nope|wrong|not (that|quite|like)|(it |that |this |they )?still|try again|undo|revert"
    r"|(that|this|it)('?s| is| was) (not|wrong|broken)|(that|this|it) (did|does)(n'?t| not)"
    r"|you (forgot|missed|broke|did(n'?t| not))|i (said|told|meant))\b",
    re.IGNORECASE,
)
_CONTINUATION = re.compile(
    r"(also|and|but|then|now|again|instead|actually|continue|go (on|ahead)|keep going|proceed|same"
    r"|why|what about|(do|fix|run|try|make|commit|push|change|test) (it|that|them|those))\b|继续",
    re.IGNORECASE,
)
_ASSENT = re.compile(r"(y|yes|yep|ok|okay|sure|thanks|thank you|great|good|perfect)\W*", re.I)
_SKILL_FILE = re.compile(r"skills/(?:\.system/)?([\w.-]{1,64})/SKILL\.md")
_SKILL_NAMED = re.compile(r"(?:^|\s)[/$]([a-z0-9][a-z0-9-]{0,63})(?=\s|$)")
_SEARCHES = re.compile(r"\s*(grep|rg|find|ls|which|diff|test)\b")


@dataclass
class Episode:
    """One request that a person made of an agent, and what the agent did about it."""

    source: str
    format: str
    at: str | None
    folder: str | None
    commit: str | None
    requests: list[str]  # the first, and its follow-ups
    model: str | None = None
    skills: set[str] = field(default_factory=set)
    needs: set[str] = field(default_factory=set)
    check: str | None = None  # the last command that tested the work
    error: str = ""  # the last line of the first failed call's output
    had_error: bool = False  # a call failed, or the person corrected the agent
    ended_badly: bool = False
    incomplete: bool = False  # it continues something that no log holds, or is too long
    actions: Counter[int] = field(default_factory=Counter)  # how often each call was made

    @property
    def request(self) -> str:
        first, *later = self.requests
        return "\n\n".join([first, *(f"Follow-up: {text}" for text in later)])

    @property
    def trouble(self) -> Trouble | None:
        if self.ended_badly or self.had_error:
            return "failure" if self.ended_badly else "recovery"
        calls = self.actions.total()
        return "loop" if calls >= LOOP_CALLS and 2 * len(self.actions) <= calls else None

    def add_follow_up(self, text: str) -> None:
        self.had_error |= is_correction(text)
        if len(self.requests) > MAX_FOLLOW_UPS:
            self.incomplete = True
        elif not _ASSENT.fullmatch(text):
            self.requests.append(text[:MAX_REQUEST])

    def add_call(self, call: ToolCall) -> None:
        """Updates the episode's skills, needs, check and errors from one tool call."""
        command, arguments = command_of(call), canonical.as_text(call.arguments)
        self.actions[hash((call.name, command or arguments))] += 1
        self.skills.update(_SKILL_FILE.findall(arguments), _skill_called(call))
        if len(self.needs) < MAX_NEEDS:
            self.needs.update(checks.outside_needs(call, command))
        # A search that finds nothing exits with 1, but that is not a failure.
        failed = call.failed and not _SEARCHES.match(command or "")
        if failed and not self.error:
            self.error = (call.result or "").strip().rpartition("\n")[2][:200]
        self.had_error |= failed
        check = command and checks.find_check(command, self.folder)
        if check or not self.check:
            self.check, self.ended_badly = check or None, failed


def split_into_episodes(trajectories: Iterable[Trajectory]) -> list[Episode]:
    """Returns the episodes of all the conversations, in order."""
    found: list[Episode] = []
    last_of: dict[str | None, Episode] = {}
    for trajectory in trajectories:
        # Nobody typed a sub-agent's task, and its parent's episode has the outcome.
        if trajectory.is_subagent:
            continue
        current = last_of.get(trajectory.parent)
        for step in trajectory.steps:
            if step.role == "user" and (text := step.text.strip()):
                if current and _is_follow_up(text):
                    current.add_follow_up(text)
                else:
                    found.append(current := _new_episode(trajectory, step, first=current is None))
            if current:
                _add_step(current, step)
        if current:
            current.ended_badly |= bool(trajectory.failed)
            last_of[trajectory.id] = current
        if len(found) > MAX_EPISODES:
            raise InputError(f"the logs hold over {MAX_EPISODES:,} requests; name fewer of them")
    return found


def _is_follow_up(text: str) -> bool:
    """Returns whether a user's message continues the previous request."""
    return bool(is_correction(text) or _CONTINUATION.match(text) or _ASSENT.fullmatch(text))


def is_correction(text: str) -> bool:
    """Returns whether a user's message says that the agent got something wrong."""
    return bool(_CORRECTION.match(text))


def _new_episode(trajectory: Trajectory, step: Step, *, first: bool) -> Episode:
    text = step.text.strip()
    return Episode(
        source=trajectory.source,
        format=trajectory.format,
        at=step.at,
        folder=trajectory.folder,
        commit=trajectory.commit if first else None,
        requests=[text[:MAX_REQUEST]],
        incomplete=_is_follow_up(text) or len(text) > MAX_REQUEST,
    )


def _add_step(episode: Episode, step: Step) -> None:
    episode.model = episode.model or step.model
    if step.role == "user":
        episode.skills.update(_SKILL_NAMED.findall(step.text[:MAX_REQUEST]))
    for call in step.calls:
        episode.add_call(call)


def _skill_called(call: ToolCall) -> list[str]:
    """Returns the name of the skill that the call loads, as a list of at most one."""
    if "skill" not in call.name.lower() or not isinstance(call.arguments, dict):
        return []
    named = (call.arguments.get(key) for key in ("skill", "skill_name", "name", "command"))
    return [name.rpartition(":")[2] for name in named if isinstance(name, str)][:1]
