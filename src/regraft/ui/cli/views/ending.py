"""Shows how a run or a campaign ended, and what to type next."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from regraft import files
from regraft.cases.case import DEVELOPMENT
from regraft.cases.split import HELD_OUT_SHARE
from regraft.engine.campaign import CampaignResult, is_likely
from regraft.engine.outcome import Outcome
from regraft.engine.project import Project, Source
from regraft.engine.release.rollback import undo_command
from regraft.gates import expense, untested
from regraft.gates.comparison import LIKELY, PROOF, Gate, LaneScore
from regraft.gates.statistics import gain, points
from regraft.store.lineage import MAIN, is_project
from regraft.store.versions import short
from regraft.ui.cli import output
from regraft.ui.cli.options import DEFAULT_CONFIG
from regraft.ui.cli.output import command, heading, say, show_next, table
from regraft.ui.cli.views import problem
from regraft.wording import counted, figure, gist, precise

DIFF_LINES = 60
MOST_WORSE, MOST_SCORES = 5, 64
NOTABLE_CHANGE = 0.1  # in the tokens or the money that a trial takes
# These check regraft's own bookkeeping, and are shown only if they fail.
BOOKKEEPING = ("identity", "artifact", "evaluator", "evidence")
NOTHING_TO_REPORT = ("every trial finished", "not checked: no negative controls")
HEADLINES = {
    "promoted": ("Promoted", "bold green"),
    "awaiting_approval": ("Awaiting your approval", "bold green"),
    "rejected": ("Rejected", "bold yellow"),
    "inconclusive": ("Inconclusive", "bold yellow"),
    "budget_exhausted": ("Out of budget", "bold yellow"),
}


def show_outcome(outcome: Outcome, project: Project, again: Sequence[str | Path]) -> None:
    """Shows the result and the next steps. `again` is the command that ran, with its flags."""
    show_result(outcome, project)
    show_next_steps(outcome, project, again)


def show_next_steps(outcome: Outcome, project: Project, again: Sequence[str | Path]) -> None:
    show_next(_next_steps(outcome, project, again))
    if outcome.verdict:
        report = command("report", outcome.run, "--store", project.store)
        show_next([("See the details in a browser:", report)])


def show_result(outcome: Outcome, project: Project) -> None:
    verdict = outcome.verdict
    if outcome.candidate:
        _show_change(outcome, project.store)
    if project.plan.is_one_problem:
        problem.show_scores(outcome)
        if verdict:
            _show_checks(outcome.gates)
    else:
        _show_scores(outcome, project)
    if outcome.failure:
        heading("A development case that it still fails")
        say(textwrap.indent(outcome.failure, "  "))
    heading("Spend")
    say(f"  {outcome.trials:,} trials; {outcome.spend.describe()}")
    for warning in (*outcome.warnings, *filter(None, [outcome.disclosed])):
        say(f"\n{warning}", "yellow")
    title, style = HEADLINES[outcome.name]
    if _is_untested(outcome, project):
        evidence = ", ".join(filter(None, [untested.LABEL, verdict.terms if verdict else None]))
        say(f"\n{title}: {outcome.reason}. Evidence: {evidence}.", style)
        return
    if not (advice := outcome.recommended):
        say(f"\n{title}: {outcome.reason}. Keep what you have.", style)
        return
    if advice.evidence == LIKELY:
        title, style = f"Recommended, {short(advice.version)}", "bold green"
    evidence = ", ".join(filter(None, [advice.evidence, verdict.terms if verdict else None]))
    say(f"\n{title}: {outcome.reason}. Evidence: {evidence}.", style)


def _is_untested(outcome: Outcome, project: Project) -> bool:
    verdict = outcome.verdict
    return bool(verdict and project.plan.target.has_replays and untested.is_acceptable(verdict))


def _show_scores(outcome: Outcome, project: Project) -> None:
    _show_candidates(outcome)
    if verdict := outcome.verdict:
        if verdict.lanes:
            heading("Scores")
            show_lanes(verdict.lanes)
        if outcome.choice.tried > 1 and any(one.lane == DEVELOPMENT for one in verdict.lanes):
            say("  The development score is optimistic: the candidate was chosen on those cases.")
        if verdict.estimate:
            say(f"  On held-out cases: {gain(verdict.estimate)}.")
        _show_taken(outcome)
        _show_worse(outcome)
        _show_checks([gate for gate in outcome.gates if verdict.estimate or gate.name != PROOF])
        if not verdict.estimate and any(gate.name == PROOF for gate in verdict.gates):
            say("  No held-out case was run, so nothing is proven.")
        if verdict.measurement and project.plan.measurement.mode == "advisory":
            say(f"  Advisory measurement: {verdict.measurement.reason}.")


def _show_checks(gates: Sequence[Gate]) -> None:
    heading("Checks")
    notable = [
        gate
        for gate in gates
        if not gate.passed or not (gate.name in BOOKKEEPING or gate.reason in NOTHING_TO_REPORT)
    ]
    if notable:
        show_gates(notable)
    if routine := len(gates) - len(notable):
        say(f"  {counted(routine, 'routine check')} found nothing wrong.")


def _show_candidates(outcome: Outcome) -> None:
    if len(scores := outcome.choice.scores) < 2:
        return
    heading("Candidates, on the development cases that each was run on")
    finalist = outcome.candidate and outcome.candidate.id
    best = sorted(scores[1:], key=lambda one: (one["version"] != finalist, -one["gain"]))
    rows = [(scores[0], "the baseline")] + [
        (one, points(one["gain"]) + (", chosen" if one["version"] == finalist else ""))
        for one in best[:MOST_SCORES]
    ]
    unit = [expense.UNITS[outcome.goal]] if outcome.goal != "score" else []
    table(
        ("version", "score", "cases", *unit, "estimated gain"),
        (
            (
                *(short(one["version"]), f"{one['score']:.1%}", str(one["cases"])),
                *(figure(one["taken"]) for _ in unit),
                said,
            )
            for one, said in rows
        ),
    )
    if outcome.goal == "score" and finalist and any(o["gain"] > best[0]["gain"] for o in best):
        say("  A higher estimate is passed over if it is in doubt, or loses a case that must stay.")
    if more := len(best[MOST_SCORES:]):
        say(f"  And {more:,} more, which --json lists.")
    if (merges := outcome.choice.tried - len(best)) > 0:
        say(f"  And {counted(merges, 'other merge')} of their edits, which the report lists.")


def _show_taken(outcome: Outcome) -> None:
    for goal, (before, after) in outcome.taken.items():
        moved = abs(after - before) >= NOTABLE_CHANGE * before
        if goal == outcome.goal or (moved and goal in ("tokens", "cost")):
            say(f"  It goes from {expense.describe_change(goal, before, after)}.")


def _show_worse(outcome: Outcome) -> None:
    if not outcome.worse:
        return
    heading(f"{counted(len(outcome.worse), 'development case')} got worse")
    table(
        ("case", "before", "after", "input"),
        (
            (one["id"], f"{one['before']:.0%}", f"{one['after']:.0%}", gist(one["input"], 80))
            for one in outcome.worse[:MOST_WORSE]
        ),
    )


def show_lanes(lanes: Iterable[LaneScore]) -> None:
    table(
        ("", "cases", "before", "after", "better", "worse"),
        (
            (
                *(one.lane, str(one.cases), f"{one.baseline:.1%}", f"{one.candidate:.1%}"),
                *("" if count is None else str(count) for count in (one.better, one.worse)),
            )
            for one in lanes
        ),
    )


def show_gates(gates: Iterable[Gate]) -> None:
    table(("", "", ""), ((output.mark(gate.passed), gate.name, gate.reason) for gate in gates))


def config_flag(config: Path) -> list[str | Path]:
    return [] if config == DEFAULT_CONFIG.absolute() else ["--config", config]


def approval(version: str, store: Path) -> tuple[str, str]:
    """Returns the next step for a version that passed: what to say, and the command."""
    return "To make it the active version:", command("promote", version, "--store", store)


def acceptance(version: str, project: Project, *, label: str | None = LIKELY) -> tuple[str, str]:
    """Returns the step that promotes and installs a version."""
    accept = ("--accept", label) if label else ()
    source = project.source if is_project(project.target) else None
    place = ("--install", source.root) if source else ()
    what = "Accept it, and put it in place" if source else "Accept it"
    why = f"{what}; you can roll it back:"
    return why, command("promote", version, *accept, *place, "--store", project.store)


def after_promotion(
    version: str, store: Path, source: Source | None, target: str = MAIN
) -> Sequence[tuple[str, str]]:
    back = "Go back at any time:", command(*undo_command(target, store, version))
    if not is_project(target):
        return (back,)
    place = source.root if source else "FOLDER"
    return ("Put it in place:", command("install", short(version), place, "--store", store)), back


def _show_change(outcome: Outcome, store: Path) -> None:
    assert outcome.candidate
    candidate = short(outcome.candidate.id)
    heading(f"Change from {short(outcome.baseline.id)} to {candidate}")
    lines = files.diff(outcome.baseline.files, outcome.candidate.files).split("\n")
    output.show_diff("\n".join(line[:400] for line in lines[:DIFF_LINES]))
    if len(lines) > DIFF_LINES + 1 or any(len(line) > 400 for line in lines):
        say(f"... the whole of it: {command('diff', candidate, '--store', store)}", "dim")
    for rationale in outcome.choice.rationales[:5]:
        say(f"Why: {rationale[:400]}")


def _next_steps(
    outcome: Outcome, project: Project, evolve: Sequence[str | Path]
) -> Iterator[tuple[str, str]]:
    store = project.store
    version = short(outcome.candidate.id) if outcome.candidate else ""
    if outcome.name == "promoted":
        yield from after_promotion(version, store, project.source, project.target)
        return
    if outcome.name == "awaiting_approval":
        why, promote = acceptance(version, project, label=None)
        yield " ".join(filter(None, [str(outcome.canary_forecast or ""), why])), promote
        return
    if outcome.recommended:
        why, accept = acceptance(version, project)
        yield " ".join(filter(None, [str(outcome.canary_forecast or ""), why])), accept
    else:
        if _is_untested(outcome, project):
            why, accept = acceptance(version, project, label=untested.LABEL)
            lacks = "It did better on these cases, but they are too few to show a gain on new ones."
            yield f"{lacks} {why}", accept
        yield from _saving(outcome, project, evolve)
        yield from _ways_forward(outcome, project, evolve, version)
    if project.plan.target.has_replays:
        yield "See what the agent did:", command("replays", outcome.run, "--store", store)
    if version:
        yield "Read or export the candidate:", command("diff", version, "--store", store)


def _ways_forward(
    outcome: Outcome, project: Project, evolve: Sequence[str | Path], version: str
) -> Iterator[tuple[str, str]]:
    verdict, judge = outcome.verdict, (*evolve, "--candidate", version)
    # With nothing held out it cannot be judged alone, but the next search tries it again.
    again = judge if outcome.held_out else evolve
    failed = {gate.name for gate in outcome.gates if not gate.passed}
    if "dependencies" in failed:
        yield (
            "Add a request to a tool or a program to its case's `exchanges`. Record each address"
            " and list the file in agent.recordings; or, if the tasks can do without one, list its"
            " host in agent.ignored_hosts:",
            command("record", "URL", "--output", "recordings.har"),
        )
    elif version and outcome.policy == "benchmark" and not verdict:
        yield (
            "Run your benchmark on both, with each version's id in its result file, and then:",
            command(*again, "--policy", "benchmark", "--results", "BASELINE.csv", "CANDIDATE.csv"),
        )
    elif verdict and verdict.undecided and project.plan.is_one_problem:
        yield "Search again; the next run learns from this one:", command(*evolve)
        yield "Or raise max_repeats under [policy], and measure it again:", command(*judge)
    elif verdict and verdict.undecided:
        if outcome.choice.proposals and verdict.chance and verdict.chance.cases:
            yield "Search again; the next run learns from this one:", command(*evolve)
        if needed := verdict.cases_needed:
            rows = math.ceil(needed / (project.plan.held_out_share or HELD_OUT_SHARE))
            yield (
                f"To prove a gain of this size, add about {needed} new held-out cases ({rows} rows,"
                " if you let regraft split them) and test on those alone:",
                command(*judge, "--only-untested"),
            )
    elif "retention" in failed:
        if is_project(project.target) and not str(evolve[1]).endswith(".json"):
            yield (
                "To accept losing some solved cases for a better mean, set keep_solved = false"
                " under [policy], and judge it again:",
                command(*again),
            )
    elif outcome.name != "budget_exhausted" and outcome.choice.proposals:
        yield "Search again; the next run learns from this one:", command(*evolve)


def _saving(
    outcome: Outcome, project: Project, evolve: Sequence[str | Path]
) -> Iterator[tuple[str, str]]:
    cheaper = outcome.choice.cheaper
    if not cheaper or outcome.policy != "proven" or not is_project(project.target):
        return
    version, goal = short(cheaper["version"]), cheaper["goal"]
    alone = ("--candidate", version) if outcome.choice.outside else ()
    saving = expense.describe_change(goal, *cheaper["taken"])
    yield (
        f"{version} scored no worse, and goes from {saving}. To make that saving the goal:",
        command(*evolve, *alone, "--goal", goal),
    )


def _gain_of(result: Mapping[str, Any]) -> str:
    if found := result.get("remeasured"):
        return precise(found["gain"])
    return points(result["estimate"]["effect"]) if result["estimate"] else ""


def show_report(report: CampaignResult, project: Project) -> None:
    store, stop, best = project.store, report.stop, report.headline
    heading(f"Runs of {report.campaign}")
    table(
        (
            "run",
            "outcome",
            "candidate",
            "gain" if project.plan.is_one_problem else "held-out cases",
            "trials",
        ),
        (
            (
                one["run"],
                one["outcome"].replace("_", " "),
                short(one["candidate"] or ""),
                _gain_of(one),
                f"{one['trials']:,}",
            )
            for one in report.results
        ),
    )
    heading("Spend")
    say(f"  {report.spend.trials:,} trials; {report.spend.describe()}")
    for warning in best["warnings"] if best else ():
        say(f"\n{warning}", "yellow")
    say(f"\nStopped ({stop.name}): {stop.reason}.", "bold")
    say(f"{stop.next_step}.")
    if not best or not best["candidate"]:
        return
    version = short(best["candidate"])
    since = ("--against", short(report.results[0]["baseline"]))
    show_next([("Read the change:", command("diff", version, *since, "--store", store))])
    if best["candidate"] == report.active:
        say(f"\n{version} is active. Evidence: {best['evidence']}.", "bold green")
        show_next(after_promotion(version, store, project.source, project.target))
    elif stop.name == "awaiting_approval":
        show_next([approval(version, store)])
    elif best["baseline"] == report.active and is_likely(best):
        say(f"\n{version} is {best['reason']}.", "bold")
        show_next([acceptance(version, project)])
