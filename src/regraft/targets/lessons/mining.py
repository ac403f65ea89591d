"""Reads a project's new sessions for lessons, and counts whether installed ones have helped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from regraft.engine.trials.threads import ThreadPool
from regraft.errors import BudgetExhausted, DayExhausted, Fault, InputError, Unavailable
from regraft.files import within
from regraft.models import meter
from regraft.models.messages import Filtered, NoCredit, TooLong, Usage
from regraft.models.throttle import calls_at_once
from regraft.progress import Progress
from regraft.sandbox import backends
from regraft.store.ledger import Spend
from regraft.store.steps import Answers
from regraft.store.store import DATABASE, open_store
from regraft.targets import agents
from regraft.targets.config.setup import Setup
from regraft.targets.lessons import grouping, outside, reading, replays
from regraft.targets.lessons.asking import Asker, Unusable
from regraft.targets.lessons.grouping import Grouper, Seen
from regraft.targets.lessons.lesson import Lesson, Lessons, moment
from regraft.targets.lessons.placing import Places
from regraft.targets.lessons.sessions import SCRIPT, Session
from regraft.targets.mining import mined_file
from regraft.targets.mining.documents import drafting_session

BYTES_A_TOKEN = 3  # logs are mostly code and paths
FINDINGS, GROUPING = 400, Usage(6000, 2500)  # guesses, in tokens
MOST_AT_ONCE = 4
UNANSWERED = (Filtered, TooLong, BudgetExhausted, DayExhausted, Unavailable, NoCredit)


@dataclass(frozen=True)
class Estimate:
    calls: int
    tokens: int
    model_usd: float | None


@dataclass
class Mined:
    """What one reading of the logs gave."""

    sessions: int = 0  # that were read
    unread: list[str] = field(default_factory=list)  # why the others were not
    lessons: list[Lesson] = field(default_factory=list)  # new, or with new findings
    cases: list[dict[str, Any]] = field(default_factory=list)  # added to the mined file
    spend: Spend = field(default_factory=Spend)


def agent_of(setup: Setup) -> agents.Agent:
    if setup.form.agent is None:
        raise InputError(f"{setup.path} is not about an agent; name a new file with --config")
    return setup.form.agent


def places_of(setup: Setup) -> Places:
    return Places(setup.path.parent, agents.traits(agent_of(setup)))


def marks_of(setup: Setup) -> dict[str, str]:
    """Returns how far each session has been read. It creates no store."""
    preset = agent_of(setup).preset
    if not (setup.store / DATABASE).is_file():
        return {}
    with open_store(setup.store) as store:
        return Lessons(store, preset).marks()


def estimate(setup: Setup, sessions: Sequence[Session]) -> Estimate:
    """Estimates what reading these sessions takes."""
    if (model := setup.model) is None:
        raise InputError("no model is named to read the logs; give --model NAME")
    pages = [page for session in sessions for page in reading.pages(session, model)]
    usages = [
        Usage(len((reading.SYSTEM + p.text).encode()) // BYTES_A_TOKEN, FINDINGS) for p in pages
    ]
    usages += [GROUPING] * bool(pages)
    costs = [meter.expected_cost(model, usage) for usage in usages]
    tokens = sum(usage.input_tokens + usage.output_tokens for usage in usages)
    return Estimate(len(usages), tokens, None if None in costs else sum(filter(None, costs)))


def mine(
    setup: Setup, sessions: Sequence[Session], progress: Progress, objective: str = ""
) -> Mined:
    """Reads the sessions, and stores their lessons. After a kill, no answer is paid for again."""
    mined, places = Mined(), places_of(setup)
    with (
        drafting_session(setup, "logs", progress) as (store, gateway, account),
        store.lock("lessons"),
    ):
        assert setup.model and setup.surroundings
        asker = Asker(gateway, setup.model, Answers(store, account.name, among=None))
        book = Lessons(store, agent_of(setup).preset)
        known = {lesson.id: lesson for lesson in book.all()}
        before, (read, seen) = dict(known), _read(asker, sessions, mined, progress, objective)
        counted = {(f.at, f.quote) for one in known.values() for f in one.findings if f.at}
        seen = [pair for pair in seen if (pair[0].at, pair[0].quote) not in counted]
        maker = replays.Maker(setup.surroundings.workspaces, store.path, setup.mined.parent)
        if seen:
            progress.stage("Grouping what was found")
        for start in range(0, len(seen), grouping.MAX_FINDINGS):
            try:
                batch = seen[start : start + grouping.MAX_FINDINGS]
                known |= {one.id: one for one in Grouper(asker, places, maker).group(batch, known)}
            except Unusable as error:
                raise Fault(f"{setup.model.name} could not group the findings: {error}") from None
        for name, lesson in known.items():
            if lesson.case and not (name in before and before[name].case):
                known[name] = _with_matcher(lesson, asker, progress)
        with store.transaction():
            for lesson in known.values():
                if lesson != before.get(lesson.id):
                    mined.lessons.append(lesson)
                if (watched := _watched(lesson, read, places)) != before.get(lesson.id):
                    book.save(watched)
            book.mark({session.log.id: session.mark for session in read})
        mined.sessions, mined.spend = len(read), account.spent()
    return mined


def add_cases(setup: Setup, lessons: Sequence[Lesson]) -> list[dict[str, Any]]:
    """Adds the replays for the config's own target to its mined file, and returns the new ones.

    They quote the person and could get committed, so a project must have or name that file.
    """
    if not (setup.form.cases.mined or setup.mined.exists()):
        return []
    rows = [one.case for one in lessons if one.case and _is_of_target(setup, one)]
    return mined_file.add(setup.mined, rows)


def _read(
    asker: Asker, sessions: Sequence[Session], mined: Mined, progress: Progress, objective: str
) -> tuple[list[Session], list[Seen]]:
    """Returns the sessions that were read, with their findings, the oldest first."""

    def findings(session: Session) -> list[Seen] | Exception:
        try:
            pages = reading.pages(session, asker.model, objective)
            found = [f for page in pages for f in reading.findings(asker, session, page)]
        except (Unusable, *UNANSWERED) as error:
            return error
        return [(finding, session) for finding in dict.fromkeys(found)]

    progress.stage(f"Reading sessions with {asker.model.name}", len(sessions))
    pool = ThreadPool[list[Seen] | Exception](
        int(min(MOST_AT_ONCE, calls_at_once(asker.model, None)))
    )
    results = []
    try:
        for future in [pool.give(partial(findings, session)) for session in sessions]:
            results.append(future.result())
            progress.advance()
    except BaseException:
        asker.gateway.stop()
        raise
    finally:
        pool.dismiss(2)
    read, seen = list[Session](), list[Seen]()
    for session, result in reversed(list(zip(sessions, results, strict=True))):
        if isinstance(result, Exception):
            mined.unread.append(f"{Path(session.log.source).name}: {result}")
        else:
            read.append(session)
            seen += result
    if sessions and not read:
        first = next(result for result in results if isinstance(result, Exception))
        if isinstance(first, Unusable):
            raise Fault(f"{asker.model.name} could read no session: {first}")
        raise first
    return read, seen


def _with_matcher(lesson: Lesson, asker: Asker, progress: Progress) -> Lesson:
    """Gives the lesson's case a matcher, if its replay has to ask the outside again."""
    assert lesson.case
    exchanges = lesson.case.get("exchanges", [])
    if not any(one.get("needed") for one in exchanges):
        return lesson
    progress.stage(f"Writing a matcher for the replay of {lesson.id}")
    try:
        backends.choose()  # or its probes could not run
        matcher, why = outside.write_matcher(asker, exchanges)
    except (Fault, *UNANSWERED) as error:
        matcher, why = None, str(error)
    if why:
        progress.warn(f"The replay of {lesson.id} has no matcher for reworded requests: {why}")
    return lesson.changed(case=lesson.case | {"matcher": matcher}) if matcher else lesson


def _watched(lesson: Lesson, sessions: Sequence[Session], places: Places) -> Lesson:
    """Notes, for each session that began with the lesson in place, whether its mistake came back.

    That is so if a model found it there, or if the check sees it though nobody complained.
    """
    if not (lesson.installed_at and places.holds(lesson)):
        return lesson
    later, found = dict(lesson.later), {finding.session for finding in lesson.findings}
    check = lesson.check if lesson.always else None
    check = check and check.model_copy(update={"within": replays.WHOLE_TURN})
    for session in sessions:
        writer = agents.PRESETS.get(session.log.format)
        if writer and not _reads(writer.traits, lesson, places):
            continue
        if session.began >= moment(lesson.installed_at) and session.voter != SCRIPT:
            top = replays.logged_top(session) or ""
            decision = check.decide(session.steps, ended=False, top=top) if check else None
            broke = session.name in found or bool(decision and not decision.passed)
            later[session.name] = broke or later.get(session.name, False)
    return lesson.changed(later=later)


def _reads(traits: agents.Traits, lesson: Lesson, places: Places) -> bool:
    """Returns whether that kind of agent gets the lesson. `mine` reads every agent's logs."""
    if traits == places.traits or not places.traits.logs:  # the latter may wrap any agent
        return True
    theirs = Places(places.root, traits).instructions
    return (places.root / theirs).resolve() == places.path(str(lesson.place))


def _is_of_target(setup: Setup, lesson: Lesson) -> bool:
    """Returns whether the lesson's file is one that the config's own runs improve."""
    path, source = setup.path.parent / str(lesson.place), setup.source
    inside = path.is_relative_to(source.root)
    return inside and within(path.relative_to(source.root).as_posix(), source.paths)
