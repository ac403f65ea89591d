"""Commands that turn logs into lessons, and documents into cases."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from regraft.errors import InputError
from regraft.ui.cli import host_agent
from regraft.ui.cli.options import (
    DEFAULT_CONFIG,
    DRAFTED_CASES,
    NO_FLAGS,
    NO_MODEL,
    AgentName,
    Flag,
    Json,
    ModelFlags,
    ProjectFlags,
    Skill,
    TomlConfig,
)

LogAccess = Annotated[
    Flag, Parameter(help="Let the logs, redacted, and the instructions go to a model.")
]
SourceAccess = Annotated[Flag, Parameter(help="Let the source and some cases go to a model.")]


def mine(
    *logs: Annotated[
        Path, Parameter(help="Files or folders; if none, where the agent keeps them.")
    ],
    config: Annotated[Path, Parameter(help="A regraft.toml; written if absent.")] = DEFAULT_CONFIG,
    skill: Skill = None,
    agent: AgentName = None,
    workspace: Annotated[
        Path | None, Parameter(help="For sessions whose log names no folder of this machine.")
    ] = None,
    any_folder: Annotated[Flag, Parameter(help="Also take sessions outside this project.")] = False,
    objective: Annotated[
        str, Parameter(show_default=False, help="What to improve. The model looks hardest for it.")
    ] = "",
    allow_log_access: LogAccess = False,
    dry_run: Annotated[
        Flag, Parameter(help="Say what would be read and its cost, and stop.")
    ] = False,
    model: ModelFlags = NO_MODEL,
    json: Json = False,
) -> int:
    """Have a model read your agent's logs for lessons, for CLAUDE.md, AGENTS.md or a skill."""
    from regraft.ui.cli.views import logs as view

    config = (config / DEFAULT_CONFIG if config.is_dir() else config).absolute()
    if workspace and not workspace.is_dir():
        raise InputError(f"--workspace {workspace} is not a folder; name the project's")
    asked = view.Asked(
        config, logs, agent, skill, workspace, any_folder, model.overrides(), objective
    )
    return view.mine(asked, is_allowed=allow_log_access, dry_run=dry_run, as_json=json)


def ingest(
    *paths: Annotated[
        Path, Parameter(help="A folder or some files: notes, manuals, tables, ratings or logs.")
    ],
    config: TomlConfig = DEFAULT_CONFIG,
    prompt: Annotated[
        str | None, Parameter(help="The prompt to improve, if there is no config yet.")
    ] = None,
    manifest: Annotated[
        Path | None, Parameter(help="Says which files to read, and what their columns mean.")
    ] = None,
    objective: Annotated[
        str, Parameter(show_default=False, help="Have the model draw only what bears on this.")
    ] = "",
    allow_source_access: Annotated[
        Flag, Parameter(help="Let the documents go to a model.")
    ] = False,
    approve: Annotated[
        Flag, Parameter(help="Approve the cases unread. A model must first pass `qualify`.")
    ] = False,
    model: ModelFlags = NO_MODEL,
    json: Json = False,
) -> None:
    """Draw cited cases from documents, and from people's or judges' ratings of answers."""
    from regraft.targets.config.load import setup_of
    from regraft.targets.mining.ingestion import Asked, ingest
    from regraft.ui.cli.display import display
    from regraft.ui.cli.views import documents

    config = config / DEFAULT_CONFIG if config.is_dir() else config
    is_new = config.suffix == ".toml" and not config.exists()
    if prompt and not is_new:
        raise InputError(f"--prompt is for starting a regraft.toml; leave it out to use {config}")
    new = documents.NewConfig(config, prompt, model.overrides()) if is_new else None
    setup = new.setup if new else setup_of(config, model.overrides())
    may_send = allow_source_access or setup.form.allow_source_access
    with display() as watcher:
        done = ingest(setup, Asked(paths, manifest, objective, may_send, approve), watcher)
    if new and setup.mined.exists():
        setup = new.write()
    (documents.emit if json else documents.show)(setup, done)


def qualify(
    config: TomlConfig = DEFAULT_CONFIG, *, model: ModelFlags = NO_MODEL, json: Json = False
) -> None:
    """Test how well a model reads documents. One that passes may be used with ingest --approve."""
    from regraft.targets.config.load import setup_of
    from regraft.targets.mining.qualification import qualify
    from regraft.ui.cli.display import display
    from regraft.ui.cli.views import documents

    with display() as watcher:
        report, spend = qualify(setup_of(config, model.overrides()), watcher)
    documents.show_report(report, spend, as_json=json)


def draft(
    config: TomlConfig = DEFAULT_CONFIG,
    *,
    flags: ProjectFlags = NO_FLAGS,
    count: Annotated[int, Parameter(help="How many cases to write.")] = DRAFTED_CASES,
    model: ModelFlags = NO_MODEL,
    json: Json = False,
) -> None:
    """Have a model write cases from your prompt, for you to approve."""
    from regraft.ui.cli import output, projects, questions

    named = projects.find(config, flags, model.overrides())
    setup, drafted = named.draft(count)
    if json:
        spend = drafted.spend.shown()
        output.emit_json({"file": str(setup.mined), "cases": drafted.rows, "spend": spend})
    else:
        questions.review_drafts(setup, drafted, show_next=True)


def approve(
    *ids: Annotated[str, Parameter(help="The cases to approve.")],
    config: TomlConfig = DEFAULT_CONFIG,
    all: Annotated[Flag, Parameter(help="Approve every case that waits.")] = False,
    decline: Annotated[Flag, Parameter(help="Decline them instead.")] = False,
    json: Json = False,
) -> None:
    """Review mined cases. Only those that you approve count."""
    import sys

    from regraft.targets.config.load import setup_of
    from regraft.targets.mining import mined_file
    from regraft.ui.cli import output
    from regraft.ui.cli.views import mining

    if decline and not (ids or all):
        raise InputError("--decline needs the ids of cases, or --all")
    setup = setup_of(config)
    rows = mined_file.named(setup, ids) if ids else mined_file.waiting(setup)
    if ids or all:
        approved, declined = ([], rows) if decline else (rows, [])
        mined_file.decide(setup, approved, declined, "a person")
        counts = len(approved), len(declined)
    else:
        counts = (0, 0) if json else mining.go_through(setup, rows, ask=sys.stdin.isatty())
    left = mined_file.waiting(setup)
    if json:
        waiting = [row.cells for row in left]
        output.emit_json({"approved": counts[0], "declined": counts[1], "waiting": waiting})
    else:
        mining.show_end(setup, *counts, len(left))


def hook(
    config: TomlConfig = DEFAULT_CONFIG,
    event: Annotated[
        str, Parameter(show_default=False, help="The agent's JSON event, if it is not on stdin.")
    ] = "",
) -> None:
    """Queue a finished conversation for drain. For an agent's hook: quick, silent, never fails."""
    from regraft import hook

    hook.main([str(config), *filter(None, [event])])


def drain(
    config: TomlConfig = DEFAULT_CONFIG,
    *,
    allow_log_access: LogAccess = False,
    allow_source_access: SourceAccess = False,
    auto_promote: Annotated[Flag, Parameter(help="Let mode online promote and install.")] = False,
    approve: Annotated[Flag, Parameter(help="Approve new cases that have a check.")] = False,
    allow_host_agent: host_agent.HostAgent = False,
    model: ModelFlags = NO_MODEL,
    json: Json = False,
) -> None:
    """Draw lessons from the logs that the hook has queued, and search on new approved cases."""
    from regraft.engine.project import RunConsent
    from regraft.targets.config.load import setup_of
    from regraft.targets.lessons.drain import drain
    from regraft.ui.cli.display import display
    from regraft.ui.cli.views import logs

    overrides = model.overrides()
    setup = setup_of(config, overrides)
    host_agent.settle(allow_host_agent)
    consent = RunConsent(
        allow_source_access or setup.form.allow_source_access,
        auto_promote or setup.form.auto_promote,
        log_access=allow_log_access,
    )
    with display() as watcher:
        done = drain(setup, overrides, consent, watcher, approve=approve)
    logs.show_drained(setup, done, as_json=json)
