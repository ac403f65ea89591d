"""Commands that run trials to find or measure a gain."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from regraft.errors import InputError
from regraft.ui.cli import host_agent
from regraft.ui.cli.options import (
    DEFAULT_CONFIG,
    NO_FLAGS,
    NO_MODEL,
    Cluster,
    Config,
    Flag,
    Json,
    MaxUsd,
    ModelFlags,
    OnlyUntested,
    ProjectFlags,
    Workers,
)

if TYPE_CHECKING:
    from regraft.engine.project import Project
    from regraft.ui.cli.projects import NamedProject

MAX_PASSES = 10
FEW_TESTS = 10  # of a skill or a promptfoo config, up to which `eval` runs them all

SkipUnsupported = Annotated[
    Flag, Parameter(help="Leave out what regraft cannot run of a promptfoo config.")
]


def eval_(
    config: Config = DEFAULT_CONFIG,
    *,
    flags: ProjectFlags = NO_FLAGS,
    version: Annotated[
        str | None,
        Parameter(help="A version, or an edited copy of the files; else the present one."),
    ] = None,
    repeats: Annotated[int, Parameter(help="Trials on each case.")] = 1,
    all: Annotated[
        Flag, Parameter(help="Run the sealed cases too. They can then never prove a change.")
    ] = False,
    allow_host_agent: host_agent.HostAgent = False,
    workers: Workers = None,
    model: ModelFlags = NO_MODEL,
    skip_unsupported: SkipUnsupported = False,
    dry_run: Annotated[
        Flag, Parameter(help="Show the cost and a prompt's first request, and call no model.")
    ] = False,
    json: Json = False,
) -> None:
    """Score the present version, and show what fails and why."""

    from regraft.engine import evaluation
    from regraft.sandbox.workers import Placement
    from regraft.ui.cli import projects
    from regraft.ui.cli.display import display
    from regraft.ui.cli.views import scores

    overrides = model.overrides(skip_unsupported=skip_unsupported)
    named = projects.find(config, flags, overrides, dry_run=dry_run)
    project = named.load()
    host_agent.settle(allow_host_agent, project.plan.target, may_ask=not (json or dry_run))
    # A sample that --cases names may be part of a larger suite, whose held-out tests must stay so.
    has_own = named.is_promptfoo or (flags.skill and not any(case.lane for case in project.cases))
    is_whole = bool(has_own) and not (flags.cases or project.plan.held_out_share)
    are_few = is_whole and len(project.cases) <= FEW_TESTS
    options = evaluation.EvalOptions(version, repeats, all or are_few)
    with display() as watcher:
        for notice in project.notices:
            watcher.note(notice)
        if are_few and not all:
            watcher.note("So few tests could hardly prove a change, so none is held out.")
        if dry_run:
            scored, cases = evaluation.preview(project, options, watcher)
            show = partial(scores.show_preview, project, scored, cases, repeats)
        else:
            found = evaluation.evaluate(project, options, watcher, Placement(workers))
            show = partial(scores.show, found, _search_after_eval(named, project))
    show(as_json=json)


def _search_after_eval(named: "NamedProject", project: "Project") -> list[str | Path]:
    """Returns the `evolve` command, with the flags that it could not start without here."""
    from regraft.ui.cli import questions

    search = project.plan.search
    has_consent = project.consent.source_access or questions.can_ask()  # then `evolve` asks
    words = named.command("evolve", allow_source_access=search.reads_source and not has_consent)
    lacks_model = "reflect" in search.proposers and project.plan.model is None
    return [*words, "--model", "NAME"] if lacks_model else words


def evolve(
    config: Config = DEFAULT_CONFIG,
    *,
    flags: ProjectFlags = NO_FLAGS,
    allow_source_access: Annotated[
        Flag, Parameter(help="Let the source and some development cases go to a model.")
    ] = False,
    auto_promote: Annotated[
        bool | None, Parameter(help="Promote a candidate that passes, without asking.")
    ] = None,
    candidate: Annotated[
        str | None,
        Parameter(help="Test your own edited copy of the files, or a version, with no search."),
    ] = None,
    watch: Annotated[
        Flag, Parameter(help="A campaign: run again while there is progress, under one budget.")
    ] = False,
    max_passes: Annotated[
        int | None, Parameter(help=f"The most runs of a campaign; {MAX_PASSES} if left out.")
    ] = None,
    patience: Annotated[
        float, Parameter(help="For how many seconds a campaign waits for an outage to end.")
    ] = 60,
    new_campaign: Annotated[
        Flag, Parameter(help="Leave the last campaign, and start one with a new budget.")
    ] = False,
    max_usd: MaxUsd = None,
    max_trials: Annotated[int | None, Parameter(help="The most trials of a run.")] = None,
    workers: Workers = None,
    cluster: Cluster = None,
    model: ModelFlags = NO_MODEL,
    policy: Annotated[
        Literal["proven", "thresholds", "benchmark"] | None,
        Parameter(help="The rules for passing, in place of the config's."),
    ] = None,
    results: Annotated[
        tuple[Path, Path] | None,
        Parameter(
            help="For the benchmark policy: the baseline's and the candidate's result files."
        ),
    ] = None,
    only_untested: OnlyUntested = False,
    goal: Annotated[
        Literal["score", "tokens", "cost", "time", "length"] | None,
        Parameter(help="What to improve. Any but score must keep the score about as good."),
    ] = None,
    seed: Annotated[int | None, Parameter(help="In place of the config's.")] = None,
    allow_host_proposer: Annotated[
        Flag, Parameter(help="Run search.command outside the sandbox, with all your rights.")
    ] = False,
    allow_host_agent: host_agent.HostAgent = False,
    skip_unsupported: SkipUnsupported = False,
    dry_run: Annotated[
        Flag, Parameter(help="Say what the run would cost and could show, and stop.")
    ] = False,
    json: Json = False,
) -> None:
    """Search for a better version, and test whether it really is better."""
    from dataclasses import asdict, replace

    from regraft.engine import campaign
    from regraft.engine import evolve as runs
    from regraft.engine.project import RunConsent
    from regraft.sandbox.workers import Placement
    from regraft.ui.cli import output, projects, questions
    from regraft.ui.cli.display import display, forecast_lines
    from regraft.ui.cli.views import ending

    watch = watch or new_campaign or max_passes is not None
    most = MAX_PASSES if max_passes is None else max_passes
    if watch and (candidate is not None or results):
        raise InputError("a campaign searches, so --watch cannot go with --candidate or --results")
    overrides = model.overrides(
        policy=policy,
        seed=seed,
        only_untested=only_untested,
        goal=goal,
        skip_unsupported=skip_unsupported,
    )
    overrides = replace(overrides, limits={"model_usd": max_usd, "trials": max_trials})
    named = projects.find(config, flags, overrides, dry_run=dry_run)
    asks = questions.can_ask() and not (json or dry_run)
    may_draft = asks and flags.names_target and not named.is_promptfoo
    project = questions.load_with_cases(named) if may_draft else named.load()
    host_agent.settle(allow_host_agent, project.plan.target, may_ask=asks)
    # Whoever has allowed everything in advance may be a script, so is asked nothing more.
    is_allowed = allow_source_access or project.consent.source_access
    lacks_consent = project.plan.search.reads_source and candidate is None and not is_allowed
    asks = asks and (lacks_consent or flags.names_target)
    if asks and lacks_consent and not questions.consents(project):
        return
    consent = RunConsent(
        source_access=is_allowed or asks,
        auto_promote=project.consent.auto_promote if auto_promote is None else auto_promote,
        host_proposer=allow_host_proposer,
    )
    project = replace(project, consent=consent)
    placement = Placement(workers, cluster)
    again = named.command(
        "evolve",
        allow_source_access=allow_source_access,
        allow_host_proposer=allow_host_proposer,
        goal=goal,
        seed=seed,
        max_usd=None if max_usd is None else f"{max_usd:g}",
        max_trials=max_trials,
        workers=workers,
        cluster=cluster,
    )
    outcome = None
    with display() as watcher:
        for notice in project.notices:
            watcher.note(notice)
        if named.is_promptfoo:
            watcher.note(
                f"A setting such as [budget] goes under `regraft:` in {named.config.name}."
            )
        if dry_run:
            if watch:
                project = replace(project, plan=project.plan.with_fixed_held_out())
            expected = runs.preview(project, watcher, candidate)
            lines = [*forecast_lines(expected)]
            if watch:
                lines.append(f"These figures are for each run, and a campaign makes up to {most}.")
            value = asdict(expected) | ({"max_passes": most} if watch else {})
            show = partial(output.say, "\n".join(lines))
        elif watch:
            terms = campaign.CampaignOptions(most, patience, new_campaign)
            report = campaign.run_campaign(project, watcher, placement, terms)
            value, show = report.as_json(), partial(ending.show_report, report, project)
        else:
            outcome = runs.evolve(
                project, watcher, candidate=candidate, results=results, placement=placement
            )
            value = outcome.as_json()
            show = partial(ending.show_outcome, outcome, project, again)
    has_result = outcome.recommended if outcome else not dry_run
    last_step = named.give_prompt_a_file() if has_result else None
    if json:
        output.emit_json(value)
    elif asks and outcome and outcome.recommended:
        ending.show_result(outcome, project)
        questions.offer_to_install(outcome, project, again)
    else:
        show()
    if last_step:
        output.say(f"\n{last_step}", "yellow", console=output.err)


def audit(
    config: Config = DEFAULT_CONFIG,
    *,
    cases: Annotated[
        Path | None, Parameter(help="Other cases, in the form of the config's own.")
    ] = None,
    version: Annotated[str | None, Parameter(help="The active one, if left out.")] = None,
    axis: Annotated[
        Literal["artifact", "model", "proposer"],
        Parameter(
            help="What differs between the two sides. artifact: the version's files against its"
            " baseline's. model: the same files on --model. proposer: its run's best candidate"
            " against that of the run of --against."
        ),
    ] = "artifact",
    against: Annotated[str | None, Parameter(help="The version to compare with.")] = None,
    model: ModelFlags = NO_MODEL,
    repeats: Annotated[int, Parameter(help="Trials of each version on each case.")] = 1,
    allow_host_agent: host_agent.HostAgent = False,
    json: Json = False,
) -> None:
    """Measure a version on other cases or another model. Nothing is promoted."""
    from regraft.engine.release.audit import AuditOptions, audit
    from regraft.gates.statistics import gain
    from regraft.store.store import open_store
    from regraft.store.versions import short
    from regraft.targets.config.load import load
    from regraft.ui.cli import output
    from regraft.ui.cli.display import display
    from regraft.ui.cli.views import ending

    project = load(config)
    host_agent.settle(allow_host_agent, project.plan.target, may_ask=not json)
    question = AuditOptions(version, against, axis, cases, model.overrides().model_table, repeats)
    with open_store(project.store) as store, display() as watcher:
        result = audit(store, project, question, watcher)
    if json:
        output.emit_json(result.model_dump(mode="json"))
        return
    output.heading(f"From {short(result.baseline)} to {short(result.candidate)}")
    ending.show_lanes(result.lanes)
    output.say(f"  {gain(result.estimate)}")
    ending.show_gates([result.measurement])
    if result.familiar:
        output.say(
            f"{result.familiar} of these cases have been used by runs of this store.", "yellow"
        )
