"""The end of a run, as a person can act on it."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from regraft import files
from regraft.cli import output
from regraft.cli.options import DEFAULT_CONFIG
from regraft.cli.output import command, heading, say, show_next, table
from regraft.config.plan import AgentHarness
from regraft.config.project import Project, Source
from regraft.gates.comparison import Gate, LaneScore
from regraft.gates.statistics import gain, points
from regraft.release.rollback import undo_command
from regraft.search.outcome import Outcome
from regraft.store.lineage import MAIN, is_project
from regraft.store.versions import short

DIFF_LINES = 60
HEADLINES = {
    "promoted": ("Promoted", "bold green"),
    "awaiting_approval": ("Awaiting your approval", "bold green"),
    "rejected": ("Rejected", "bold yellow"),
    "inconclusive": ("Inconclusive", "bold yellow"),
    "budget_exhausted": ("Out of budget", "bold yellow"),
}


def show_outcome(outcome: Outcome, project: Project, again: Sequence[str | Path]) -> None:
    """`again` is the command that ran, with the flags that a next one needs too."""
    show_result(outcome, project)
    report = (
        "See the evidence in a browser:",
        command("report", outcome.run, "--store", project.store),
    )
    show_next([*_next_steps(outcome, project, again), *[report] * bool(outcome.verdict)])


def show_result(outcome: Outcome, project: Project) -> None:
    verdict, choice = outcome.verdict, outcome.choice
    if outcome.candidate:
        _show_change(outcome, project.store)
    if verdict:
        heading("Scores")
        show_lanes(verdict.lanes)
        if choice.tried > 1:
            say(
                f"  Best of {choice.tried} on development cases, which flatters it:"
                f" {points(choice.gain)}."
            )
        if verdict.estimate:
            say(f"  On held-out cases: {gain(verdict.estimate)}.")
        heading(f"Gates ({outcome.policy})")
        show_gates(outcome.gates)
        if verdict.measurement and project.plan.measurement.mode == "advisory":
            say(f"  Advisory measurement: {verdict.measurement.reason}.")
    if outcome.failure:
        heading("A development case that it still fails")
        say(textwrap.indent(outcome.failure, "  "))
    heading("Spend")
    say(f"  {outcome.trials:,} trials; {outcome.spend.told()}")
    for warning in (*outcome.warnings, *filter(None, [outcome.disclosed])):
        say(f"\n{warning}", "yellow")
    title, style = HEADLINES[outcome.name]
    evidence = f" Evidence: {outcome.evidence}." if outcome.evidence else ""
    say(f"\n{title}: {outcome.reason}.{evidence}", style)


def show_lanes(lanes: Iterable[LaneScore]) -> None:
    table(
        ("lane", "cases", "before", "after"),
        (
            (one.lane, str(one.cases), f"{one.baseline:.1%}", f"{one.candidate:.1%}")
            for one in lanes
        ),
    )


def show_gates(gates: Iterable[Gate]) -> None:
    table(("", "", ""), ((output.mark(gate.passed), gate.name, gate.reason) for gate in gates))


def config_flag(config: Path) -> list[str | Path]:
    return [] if config == DEFAULT_CONFIG.absolute() else ["--config", config]


def approval(version: str, store: Path) -> tuple[str, str]:
    return "Run its canaries and make it active:", command("promote", version, "--store", store)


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
        why, promote = approval(version, store)
        yield " ".join(filter(None, [str(outcome.canary_forecast or ""), why])), promote
        return
    yield from _ways_forward(outcome, project, evolve, version)
    if isinstance(project.plan.harness, AgentHarness):
        yield "See what the agent did:", command("replays", outcome.run, "--store", store)
    if version:
        yield "Read or export the candidate:", command("diff", version, "--store", store)


def _ways_forward(
    outcome: Outcome, project: Project, evolve: Sequence[str | Path], version: str
) -> Iterator[tuple[str, str]]:
    verdict, again = outcome.verdict, (*evolve, "--candidate", version)
    failed = {gate.name for gate in outcome.gates if not gate.passed}
    if "dependencies" in failed:
        yield (
            "Record each address and list the file in agent.recordings; or, if the tasks can do"
            " without one, list its host in agent.ignored_hosts:",
            command("record", "URL", "--output", "recordings.har"),
        )
    elif version and outcome.policy == "benchmark" and not verdict:
        yield (
            "Run your benchmark on both, with each version's id in its result file, and then:",
            command(*again, "--policy", "benchmark", "--results", "BASELINE.csv", "CANDIDATE.csv"),
        )
    elif verdict and verdict.undecided and verdict.estimate and verdict.estimate.effect > 0:
        if verdict.cases_needed:
            yield (
                f"To prove a gain of this size, add about {verdict.cases_needed} new held-out cases"
                f" ({math.ceil(verdict.cases_needed / project.plan.held_out_share)} rows, if you"
                " leave their lane to the split) and test on those alone:",
                command(*again, "--only-untested"),
            )
        yield (
            "Or judge it by fixed thresholds, which earns the weaker label `measured`, and leaves"
            " these held-out cases less of their error budget for a later proof:",
            command(*again, "--policy", "thresholds"),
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
