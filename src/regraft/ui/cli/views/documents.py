"""What `ingest` drew from some files and what it did not, and the report of `qualify`."""

import sys
import tomllib
from dataclasses import asdict, replace
from pathlib import Path

from regraft import canonical
from regraft.cases.reader import TO_CHECK
from regraft.engine.edits import parts
from regraft.errors import InputError
from regraft.store.ledger import Spend
from regraft.targets.config import setup as setups
from regraft.targets.config import toml_form
from regraft.targets.config.load import setup_of
from regraft.targets.config.overrides import Overrides
from regraft.targets.config.setup import Setup
from regraft.targets.mining import mined_file, qualification
from regraft.targets.mining.ingestion import Ingested
from regraft.targets.mining.qualification import Report
from regraft.ui.cli import output
from regraft.ui.cli.options import ProjectFlags
from regraft.ui.cli.output import heading, say
from regraft.ui.cli.views import mining
from regraft.ui.demos import starter
from regraft.wording import counted, gist, some_of

CONFLICTS_SHOWN = 20


class NewConfig:
    """The config of a folder that has none. It is written only once there are cases."""

    def __init__(self, path: Path, prompt: str | None, overrides: Overrides) -> None:
        self._path, self._model = path, overrides.model_table
        # A judge could use any case, so none is left out before the grader is chosen.
        self._flags = ProjectFlags(prompt=_prompt(path, prompt), grader="judge")
        self._text = starter.compose(path, self._flags, self._model).text
        self.setup = setups.read(path.absolute(), tomllib.loads(self._text), Overrides())

    def write(self) -> Setup:
        """Writes the config, with a grader that suits the mined cases."""
        assert self.setup.model
        # First, since the remedy for cases that do not fit the prompt is to edit it.
        self._path.write_text(self._text, encoding="utf-8", newline="\n")
        wrote = f"Wrote {self._path}, for {self._flags.prompt} on {self.setup.model.name}."
        say(wrote, console=output.err)
        has_reasons = any(TO_CHECK in row.cells for row in mined_file.read(self.setup.mined))
        flags = self._flags if has_reasons else replace(self._flags, grader=None)
        made = starter.compose(self._path, flags, self._model)
        self._path.write_text(made.text, encoding="utf-8", newline="\n")
        grading = made.grading or "A model judges each reply by what the raters said."
        say(grading, console=output.err)
        return setup_of(self._path)


def _prompt(config: Path, named: str | None) -> str:
    """Returns the prompt, from the config's folder, or raises InputError with the way on."""
    folder = config.parent
    if named and not Path(parts.path_of(named)).is_file():
        raise InputError(f"there is no file {named}; give --prompt the path of your prompt")
    if named:
        return named if folder.resolve() == Path.cwd() else str(Path(named).absolute())
    if found := starter.only_prompt(folder):
        return found
    way = f"`{output.command(*sys.argv[1:], '--prompt', 'FILE')}`, where FILE is your prompt"
    if starter.is_for_an_agent(folder):
        way = f"`{output.command('init', folder)}` to start one for your agent, and then this again"
    raise InputError(f"there is no {config} yet; run {way}")


def emit(setup: Setup, done: Ingested) -> None:
    output.emit_json(
        {
            "file": str(setup.mined),
            "cases": done.added,
            "approved": done.approved,
            "conflicts": done.conflicts,
            "left_out": dict(done.left_out),
            "hidden": done.hidden,
            "files": [asdict(one) for one in done.files],
            "spend": done.spend.shown(),
        }
    )


def show(setup: Setup, done: Ingested) -> None:
    if files := [tuple(asdict(one).values()) for one in done.files]:
        output.table(("file", "", ""), files)
    else:
        say("The folder holds no file.")
    for conflict in done.conflicts[:CONFLICTS_SHOWN]:
        heading(f"In conflict, so not added: {gist(canonical.as_text(conflict[0]['input']))}")
        for side in conflict:
            say(f"  {side['source']}: {gist(canonical.as_text(side['expected']), 900)}", "yellow")
    if more := len(done.conflicts[CONFLICTS_SHOWN:]):
        heading(f"{counted(more, 'more conflict')}; --json lists them all")
    if done.conflicts:
        say("To settle a conflict, correct or delete one of its sides, and ingest again.")
    spend = done.spend.describe() if done.used_model else "no model was called"
    heading(f"{counted(len(done.added), 'new case')} in {output.near(setup.mined)}; {spend}")
    for reason, count in done.left_out.items():
        say(f"Left out {counted(count, 'input')}: {reason}.", "yellow")
    if done.hidden:
        say(f"Hidden from candidates and proposers from now on: {some_of(done.hidden)}.")
    has_reasons = any(TO_CHECK in row for row in done.added)
    if has_reasons and not toml_form.judges_statements(toml_form.grader_of(setup)):
        say(
            "This project's grader uses only the preferred answers. To have the reasons checked"
            ' too, set kind = "judge" under [grader].',
            "yellow",
        )
    if done.approved:
        say(f"Approved {counted(done.approved, 'case')}.")
    elif done.used_model and done.added and setup.model and (why := qualification.shortfall(setup)):
        say(f"{setup.model.name} {why}, so read each case before you approve it.")
    output.show_next(mining.next_step(setup) or mining.run_steps(setup.path) * bool(done.approved))


def show_report(report: Report, spend: Spend, *, as_json: bool) -> None:
    if as_json:
        output.emit_json(asdict(report) | {"spend": spend.shown()})
        return
    for claim in report.false:
        say(f"Matches no label: {claim}", "yellow")
    true = report.claims - len(report.false)
    say(f"True: {true} of its {report.claims} claims; {qualification.LEAST_TRUE:.0%} must be.")
    say(
        f"Found: {report.found} of {report.labels} labels; {qualification.LEAST_FOUND:.0%} must be."
    )
    result = f"is qualified until {report.expires[:10]}" if report.passed else "is not qualified"
    heading(f"{report.model} {result}; {spend.describe()}")
    if report.passed:
        say("`ingest --approve` may now approve its cases unread, in this project.")
    else:
        say("`ingest` still works with it. Read each case before you approve it.")
