"""Shows the result of `eval`: what fails and why, and then the score."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from regraft import canonical
from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.columns import INPUT_NAMES
from regraft.cases.split import in_lane
from regraft.engine.evaluation import CaseScore, Evaluation
from regraft.engine.project import Project
from regraft.engine.proposers.feedback import observe
from regraft.engine.trials import trace_text
from regraft.store.versions import Version, short
from regraft.targets.prompt.target import PromptTarget
from regraft.ui.cli import output
from regraft.ui.cli.output import heading, say
from regraft.wording import counted, gist, precise, priced

IN_FULL, IN_A_LINE = 5, 30  # failures
FIELD_CHARACTERS, TRACE_CHARACTERS = 600, 2400


def show(found: Evaluation, evolve: Sequence[str | Path], *, as_json: bool) -> None:
    if as_json:
        output.emit_json(found.as_json())
        return
    sends = ", which sends the source and what fails to a model" * (
        "--allow-source-access" in evolve
    )
    search = f"Search for a better version{sends}:", output.command(*evolve)
    if found.measurements:
        _show_problem(found, found.measurements)
        output.show_next([search])
        return
    failures = sorted((one for one in found.scores if one.score < 1), key=lambda one: one.score)
    for one in failures[:IN_FULL]:
        heading(f"Case {one.case.id}")
        observed = observe(one.case, one.output, one.score, one.feedback, regressed=False)
        each = TRACE_CHARACTERS if trace_text.has_trace(one.feedback) else FIELD_CHARACTERS
        say(textwrap.indent(observed.render(each), "  "))
    if rest := failures[IN_FULL:]:
        heading(counted(len(rest), "more failure"))
        output.table(("case", "score", "input", "why"), map(_row, rest[:IN_A_LINE]))
        if rest[IN_A_LINE:]:
            say("  --json lists them all.")
    for warning in found.advice:
        say(f"\n{warning}", "yellow")
    if found.stopped:
        say(f"\nNot every case was run: {found.stopped}.", "yellow")
    terms, solved = f", {found.terms}" if found.terms else "", len(found.scores) - len(failures)
    which = "It" if found.is_source else f"Version {short(found.version)}, which is not installed,"
    cases = counted(len(found.scores), "case")
    say(f"\n{which} scores {found.score:.1%}{terms}, and solves {solved} of {cases}.", "bold")
    say(f"{counted(found.trials, 'trial')}; {found.spend.describe()}.")
    if found.sealed:
        say(f"{_sealed(found)} --all runs and unseals them.")
    if failures:
        output.show_next([search])


def _sealed(found: Evaluation) -> str:
    """Accounts for the cases that were not run, with the count that `evolve` gives."""
    said = f"{found.sealed:,} more stay sealed, to test a change on"
    if found.held_out == found.sealed:
        return f"{said}."
    spare = found.sealed - found.held_out - found.controls
    parts = [
        f"{found.held_out:,} held-out",
        found.controls and counted(found.controls, "negative control"),
        spare and f"{spare:,} that a test skips, as alike to another or already tested",
    ]
    return f"{said}: {', and '.join(part for part in parts if part)}."


def _show_problem(found: Evaluation, measurements: Sequence[float | None]) -> None:
    (one,), scores = found.scores, [score for score in measurements if score is not None]
    heading("What the evaluator returned" + (", at its worst" if measurements[1:] else ""))
    say(textwrap.indent("\n".join(filter(None, [one.output, one.feedback])), "  "))
    if found.stopped:
        say(f"\nNot every trial was run: {found.stopped}.", "yellow")
    which = "It" if found.is_source else f"Version {short(found.version)}, which is not installed,"
    text = f"{which} scores {precise(found.score)}"
    if min(scores) < max(scores):
        text += f" on average, from {precise(min(scores))} to {precise(max(scores))}"
    if failed := len(measurements) - len(scores):
        text += f", and gets no score in {counted(failed, 'trial')}"
    say(f"\n{text}.", "bold")
    say(f"{counted(found.trials, 'trial')}; {found.spend.describe()}.")


def _row(one: CaseScore) -> list[str]:
    why = trace_text.split(one.feedback)[1] or f"not {canonical.as_text(one.case.expected)!r}"
    asked = one.case.input
    if isinstance(asked, dict) and asked.keys() & INPUT_NAMES:  # rather than its context
        asked = asked[min(asked.keys() & INPUT_NAMES)]
    got = "" if one.feedback else f"{gist(one.output, 40)!r}, "
    return [
        one.case.id,
        f"{one.score:.0%}",
        gist(canonical.as_text(asked), 70),
        got + gist(why, 90),
    ]


def show_preview(
    project: Project, version: Version, cases: Sequence[Case], repeats: int, *, as_json: bool
) -> None:
    """Shows what `eval` would run and, for a prompt, the first request."""
    target, trials, request = project.plan.target, repeats * len(cases), None
    each = target.trial_usd(version.files, cases)
    usd = None if each is None else each * trials
    if isinstance(target, PromptTarget) and (shown := in_lane(cases, DEVELOPMENT)):
        request = target.request(version.files, shown[0].input, shown[0].task)
    if as_json:
        body = request and {"messages": [m.as_chat() for m in request.messages], **request.options}
        output.emit_json({"trials": trials, "model_usd": usd, "request": body})
        return
    for message in request.messages if request else ():
        heading(message.role)
        text = (
            canonical.clip(canonical.as_text(message.whole), 4000)
            if message.whole
            else message.text
        )
        say(textwrap.indent(text, "  "))
    for name, value in request.options.items() if request else ():
        heading(name)
        say(f"  {canonical.as_text(value)}")
    say(f"\nIt would run {counted(trials, 'trial')}, for {priced(usd)} besides any judge.")
