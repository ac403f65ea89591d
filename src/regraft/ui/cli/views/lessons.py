"""Shows lessons, and installs or removes those that a person chooses."""

from collections.abc import Sequence
from typing import Any

from regraft import files
from regraft.canonical import clip
from regraft.errors import InputError, RegraftError
from regraft.files import Tree
from regraft.store.store import DATABASE, open_store
from regraft.targets.config.setup import Setup
from regraft.targets.lessons import placing, release
from regraft.targets.lessons.lesson import Lesson, Lessons
from regraft.targets.lessons.mining import agent_of, places_of
from regraft.targets.lessons.release import Installer, state_of
from regraft.targets.lessons.sessions import SCRIPT
from regraft.ui.cli import host_agent, output
from regraft.ui.cli.display import display
from regraft.ui.cli.output import command, heading, say
from regraft.ui.cli.views import exchanges
from regraft.ui.cli.views.ending import config_flag
from regraft.wording import counted, priced

QUOTES, QUOTED = 3, 160
HIDDEN = ("nowhere", "declined")


def stored(setup: Setup) -> list[Lesson]:
    preset = agent_of(setup).preset
    if not (setup.store / DATABASE).is_file():
        return []
    with open_store(setup.store) as store:
        return Lessons(store, preset).all()


def new_among(setup: Setup, lessons: Sequence[Lesson]) -> list[Lesson]:
    return [lesson for lesson in lessons if state_of(setup, lesson) == "new"]


def listed(setup: Setup, lessons: Sequence[Lesson]) -> list[dict[str, Any]]:
    return [
        {
            "id": one.id,
            "rule": one.rule,
            "place": one.place,
            "state": (state := state_of(setup, one)),
            "evidence": one.evidence if state == "installed" else None,
            "reason": one.why or one.result or one.no_replay or None,
            "sessions": one.sessions,
            "findings": [
                finding.model_dump(include={"kind", "what", "quote", "source", "at"})
                for finding in one.findings
            ],
            "check": one.check and one.check.model_dump(exclude_defaults=True),
            "has_replay": bool(one.case),
            "later_sessions": len(one.later),
            "recurred": one.recurred,
            "suggest_removal": state == "installed" and one.does_not_help,
        }
        for one in lessons
    ]


def show(setup: Setup, lessons: Sequence[Lesson], *, every: bool = False) -> None:
    shown = [one for one in lessons if every or state_of(setup, one) not in HIDDEN]
    for lesson in shown:
        _show_one(setup, lesson)
    if not shown:
        say("\nThere is no lesson to show.")
    if hidden := len(lessons) - len(shown):
        typed = command("lessons", "--all", *config_flag(setup.path))
        say(f"\nDeclined, or not worth a line: {hidden:,}. `{typed}` shows why.", "dim")
    if new := new_among(setup, lessons):
        heading("The new lessons would make this change")
        output.show_diff(_diff(setup, new))


def _show_one(setup: Setup, lesson: Lesson) -> None:
    state = state_of(setup, lesson)
    heading(f"{lesson.id}  {lesson.rule}")
    scripted = len({one.session for one in lesson.findings if one.voter == SCRIPT})
    seen = f"{counted(len(lesson.findings), 'time')} in {counted(lesson.sessions, 'session')}"
    where = f"For {lesson.place}" if lesson.place else f"Goes nowhere: {lesson.why.rstrip('.')}"
    say(f"  {where}. Seen {seen}{f' ({scripted} by a script)' if scripted else ''}.")
    for finding in sorted(lesson.findings, key=lambda one: not one.is_typed)[:QUOTES]:
        day = f", {finding.at[:10]}" if finding.at else ""
        say(f'  "{clip(finding.quote, QUOTED)}" ({finding.kind}{day})', "dim")
    if not any(finding.is_typed for finding in lesson.findings) and state == "new":
        say("  It comes from what tools printed, so read it with care.", "yellow")
    if lesson.check:
        say(f"  Check: {lesson.check}", "dim")
    if lesson.case and state == "new":
        exchanges.show_in_brief(lesson.case)
    if lesson.place:
        say(f"  {_standing(lesson, state)}", "yellow" if state == "failed" else "")
    if state == "installed" and lesson.later:
        since = f"Since then the mistake came back in {lesson.recurred} of"
        say(f"  {since} {counted(len(lesson.later), 'session')}.", "yellow" * lesson.does_not_help)


def _standing(lesson: Lesson, state: str) -> str:
    result = lesson.result.rstrip(".")
    if state == "installed":
        if not lesson.installed_at:
            return "It is in its file, though regraft did not put it there."
        return f"Installed as {lesson.evidence}: {result}."
    if state in ("removed", "declined"):
        return f"{state.capitalize()}."
    if result:
        return f"Not installed: {result}."
    return "It can be replayed." if lesson.case else f"No replay: {lesson.no_replay}."


def _diff(setup: Setup, lessons: Sequence[Lesson]) -> str:
    places = places_of(setup)
    before = {p: f for one in lessons for p, f in places.read(str(one.place)).items()}
    after: Tree = before
    for lesson in lessons:
        after = {**after, **places.with_lesson(after, lesson)}
    return files.diff(before, after)


def replay_cost(setup: Setup, lessons: Sequence[Lesson]) -> str:
    trials = release.TRIALS * sum(bool(lesson.case) for lesson in lessons)
    price = paid(setup, release.replay_usd(setup, lessons))
    return f"at most {counted(trials, 'short trial')}, {price}"


def paid(setup: Setup, usd: float | None) -> str:
    return "on your plan" if setup.model and setup.model.is_subscription else f"for {priced(usd)}"


def _for_replays(setup: Setup) -> list[str]:
    """Returns the flags that the replays need besides the config."""
    model, written = setup.model, setup.form.model
    if not model:
        return []
    is_written = (model.name, model.base_url) == (written.name, written.base_url)
    named = {"model": model.name, "base_url": model.base_url, "api_key_env": model.api_key_env}
    return output.flags(**({} if is_written else named), allow_host_agent=model.is_subscription)


def next_steps(setup: Setup, lessons: Sequence[Lesson]) -> list[tuple[str, str]]:
    flag, steps = config_flag(setup.path), []
    new, install = new_among(setup, lessons), ("lessons", "install")
    at_once = command(*install, "--untested", *flag)
    if any(lesson.case for lesson in new):
        why = f"Replay the mistakes and install ({replay_cost(setup, new)}); add ids to choose:"
        steps += [
            (why, command(*install, *flag, *_for_replays(setup))),
            ("Or install at once, as untested:", at_once),
        ]
    elif new:
        steps.append(("Install them, as untested; add ids to choose:", at_once))
    for lesson in lessons:
        state = state_of(setup, lesson)
        if state == "failed":
            again = command(
                *install, lesson.id, "--rule", "YOUR WORDS", *flag, *_for_replays(setup)
            )
            steps.append((f"Try {lesson.id} in other words:", again))
        elif state == "installed" and lesson.does_not_help:
            why = f"{lesson.id} has not stopped its mistake, and costs attention. To remove it:"
            steps.append((why, command("lessons", "remove", lesson.id, *flag)))
    return steps


def install(
    setup: Setup,
    ids: tuple[str, ...],
    *,
    replay: bool,
    rule: str | None = None,
    as_json: bool = False,
) -> int:
    """Installs the named lessons, or else the new ones. Returns the exit code."""
    known, done = stored(setup), list[Lesson]()
    if not (ids or new_among(setup, known)):
        raise InputError(
            "no lesson is new; `regraft lessons` lists them, and `regraft mine` finds more"
        )
    if replay and any(one.case for one in known if one.id in ids or not ids):
        host_agent.settle(False, setup.target, may_ask=not as_json)
    with open_store(setup.store) as store, store.lock("lessons"), display() as watcher:
        book = Lessons(store, agent_of(setup).preset)
        chosen = [_ready(setup, one, rule) for one in book.named(ids) or new_among(setup, known)]
        if replay and any(lesson.case for lesson in chosen):
            watcher.note(f"The replays take {replay_cost(setup, chosen)}.")
        for lesson in chosen:
            try:
                done.append(Installer(setup, book, watcher).install(lesson, replay=replay))
            except RegraftError as error:
                if replay and lesson.case:
                    at_once = command(
                        "lessons", "install", *ids, "--untested", *config_flag(setup.path)
                    )
                    error.args = (f"{error}\nTo install with no replay: {at_once}",)
                raise
            if not as_json:
                say(f"{lesson.id}  {done[-1].rule}", "bold")
                say(f"  {_standing(done[-1], state_of(setup, done[-1]))}")
    installed = [lesson for lesson in done if state_of(setup, lesson) == "installed"]
    if as_json:
        output.emit_json({"lessons": listed(setup, done)})
    else:
        _show_end(setup, done, installed)
    return 0 if installed == done else InputError.exit_code


def _ready(setup: Setup, lesson: Lesson, rule: str | None) -> Lesson:
    """Returns a lesson that a person named, in their words and with a place."""
    if state_of(setup, lesson) == "installed":
        raise InputError(
            f"{lesson.id} is installed; `regraft lessons remove {lesson.id}` comes first"
        )
    line = lesson.rule if rule is None else placing.as_line(rule)
    if objection := placing.objection_to(line):
        raise InputError(f"{lesson.id} cannot be installed: {objection}; give --rule other words")
    if not lesson.place:
        return lesson.changed(
            rule=line, place=places_of(setup).instructions, why="", no_replay="it has no check"
        )
    return lesson if line == lesson.rule else lesson.changed(rule=line, result="")


def _show_end(setup: Setup, done: Sequence[Lesson], installed: Sequence[Lesson]) -> None:
    flag, steps = config_flag(setup.path), next_steps(setup, done)
    if any(lesson.case and lesson.result for lesson in done):
        steps.append(("See what the agent did last:", command("replays", "--store", setup.store)))
    if installed:
        places = ", ".join(dict.fromkeys(str(lesson.place) for lesson in installed))
        say(f"\nInstalled {counted(len(installed), 'lesson')} in {places}.", "bold")
        ids = (lesson.id for lesson in installed)
        steps.append(("To take them out again:", command("lessons", "remove", *ids, *flag)))
        steps.append(("After more sessions, see whether they helped:", command("mine", *flag)))
    output.show_next(steps)


def remove(setup: Setup, ids: tuple[str, ...], *, as_json: bool) -> None:
    with open_store(setup.store) as store, store.lock("lessons"), display() as watcher:
        book, done = Lessons(store, agent_of(setup).preset), []
        for lesson in book.named(ids):
            was_in = state_of(setup, lesson) == "installed"
            done.append(Installer(setup, book, watcher).remove(lesson))
            if not as_json:
                say(
                    f"Removed {lesson.id} from {lesson.place}."
                    if was_in
                    else f"Declined {lesson.id}."
                )
    if as_json:
        output.emit_json({"lessons": listed(setup, done)})
