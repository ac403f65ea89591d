"""Runs one trial of an agent: the task in one sandbox, and the check of its work in another."""

import re
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import Field

from regraft import files
from regraft.cases import triggers
from regraft.cases.case import Bundle, Task, overlay
from regraft.cases.checkpoints import Checkpoint
from regraft.cases.trace_checks import Action, Decision
from regraft.engine.edits import skills
from regraft.engine.plan import RelativePath
from regraft.engine.trials import trace_text
from regraft.engine.trials.judged_work import describe_changed_files
from regraft.engine.trials.replay_feedback import CHECKED
from regraft.errors import Fault
from regraft.files import Tree
from regraft.logs import atif
from regraft.logs.edits import Edit
from regraft.logs.exchanges import Served
from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.models.relay.session import Report, Terms
from regraft.redaction import redact
from regraft.sandbox.job import Exit, Isolation, Job, Limits, explain
from regraft.settings import Settings
from regraft.targets import agents
from regraft.targets.agents import host_trials, matchers, stand_ins
from regraft.targets.agents.workspaces import Sandboxed
from regraft.trial import Output, Replay

WATCHED_LINES, SEARCHED_LINES = 16, 256
OPENING_CHARACTERS = 60
CHECK_CHARACTERS = 1000
MAX_CALLS = 50


class AgentSetup(Settings):
    """The settings of a trial: the agent, its model and limits, and where the files go."""

    agent: agents.Agent
    program: str  # the agent's fingerprint, so that an upgrade makes a new version
    model: ModelProfile
    place: RelativePath  # the folder of the workspace that gets the version's files
    is_source: bool = False  # the version is the agent's own code, not a skill it might skip
    max_calls: int = MAX_CALLS
    ignored_hosts: tuple[str, ...] = ()
    limits: Limits = Limits()
    sandbox: str = Field(default="bubblewrap", exclude_if=lambda name: name == "bubblewrap")


class Replayer:
    """Runs an agent on tasks, with a version's files in its workspace."""

    def __init__(
        self,
        setup: AgentSetup,
        gateway: Gateway,
        sandboxed: Sandboxed,
        secret: tuple[Path, ...],
    ) -> None:
        self._setup, self._gateway = setup, gateway
        self._sandboxed, self._secret = sandboxed, secret

    def run(self, version: Tree, asked: str, task: Task, baseline: Tree) -> Output:
        """Runs the agent on the request `asked`, and then the task's check, if it has one."""
        setup = self._setup
        if agents.fingerprint(setup.agent) != setup.program:
            raise Fault(
                "the agent's program has changed since this run began, so its trials can no longer"
                " be compared; run `regraft evolve` again to start a new run"
            )
        own = self._placed(version)
        served = Served.among(task.recordings.files)
        tree = stand_ins.without_real_servers(overlay(task.for_agent(), own), served)
        others = {path: file for path, file in tree.items() if path not in own}
        watched = distinctive_lines(version, f"{asked}\n{task.conversation}", others)
        check = task.trace_check
        terms = Terms(
            max_calls=setup.max_calls,
            watched=watched,
            recordings=task.recordings.files,
            ignored_hosts=(*agents.traits(setup.agent).own_hosts, *setup.ignored_hosts),
            until=(lambda steps: bool(check.decide(steps, ended=False))) if check else None,
            match=partial(matchers.choose, served, setup.sandbox) if served.matcher else None,
        )
        ended, report = self._session(tree, asked, terms, task)
        if report.stopped_by:
            raise report.stopped_by
        failure = self._failure(ended, report)
        passed, told, answer = None, "", redact(ended.stdout.decode(errors="replace"))
        # An agent that is stopped at the decision exits with an error, which is not its own.
        if check and (not failure or check.decide(report.trajectory.steps, ended=False)):
            left = _edits_between(tree, ended.files or tree)
            decision = check.decide(report.trajectory.steps, ended=True, left=left)
            assert decision
            answer = "" if failure else answer
            failure, passed, told = None, decision.passed, _describe_decision(decision, task)
        elif task.verify and not failure:
            checked = self._verify(task, ended.files or {}, own, self._placed(baseline))
            passed, told = not checked.failure, describe_check(checked)
        has_text = any(map(_is_markdown, version)) and not setup.is_source
        # A trigger query is stopped before the skill's text could reach the model.
        has_text = has_text and triggers.wanted(task) is None
        # A signed-in agent's events show a skill being read, but not its other instructions.
        if setup.model.is_subscription and skills.FILE not in version:
            has_text = has_text and bool(report.seen)
        unrecorded = report.unrecorded
        # A check on the trace asks what the agent tried, whatever came of it, unless the agent
        # needs responses to get that far.
        if check:
            is_dependent = any(one.needed for one in served.exchanges)
            unrecorded = report.unrecorded_earlier if is_dependent else ()
        return Output(
            answer,
            failure=failure and redact(failure),
            seconds=ended.seconds,
            model_usd=report.model_usd,
            tokens=report.tokens,
            replay=Replay(
                read=bool(report.seen) if has_text else None,
                unrecorded=unrecorded,
                verified=passed,
            ),
            detail={
                "trace": trace_text.render(report.trajectory.steps, version, answer),
                "check": told,
                "trajectory": atif.export(report.trajectory),
                # Only a judge reads them, and a case with a check never goes to one.
                "files": {}
                if passed is not None or failure
                else describe_changed_files(tree, ended.files or {}),
            },
        )

    def _verify(self, task: Task, left: Tree, own: Tree, baseline: Tree) -> Exit:
        """Runs the task's check on the workspace that the agent `left`.

        The version's `own` files are first replaced with the baseline's. Otherwise a candidate
        could pass by editing a script that the check runs, or by containing the text that it looks
        for.
        """
        untouched = {path for path in (*own, *baseline) if left.get(path) == own.get(path)}
        left = overlay(
            {path: file for path, file in baseline.items() if path in untouched},
            {path: file for path, file in left.items() if path not in untouched},
        )
        task = replace(task, workspace=Bundle(overlay(task.workspace.files, baseline)))
        job = check_job(self._setup, task, left, self._secret)
        return self._sandboxed(Isolation(self._setup.sandbox), job)

    def loads(self, version: Tree) -> bool:
        """Returns whether the agent's own loader offers the skill. No model is called."""
        skill = skills.read(version[skills.FILE].data, Path(self._setup.place).name)
        # A loader may fold or shorten a description, but keeps how it begins.
        # A few words would not do: the agent's own skills begin with "Use this skill when" too.
        opening = re.split(r"\s\s|[^\S ]", skill.description)[0][:OPENING_CHARACTERS].strip()
        if not agents.traits(self._setup.agent).lists_descriptions:
            opening = f"{Path(self._setup.place).name}/{skills.FILE}"
        terms = Terms(max_calls=0, watched=(opening or skill.name,))
        _, report = self._session(self._placed(version), "Hello.", terms, Task())
        return report.seen == set(terms.watched)

    def _placed(self, version: Tree) -> Tree:
        """Returns the version's files under their paths in the workspace."""
        place = self._setup.place
        return {files.relative(f"{place}/{path}"): file for path, file in version.items()}

    def _session(self, tree: Tree, asked: str, terms: Terms, task: Task) -> tuple[Exit, Report]:
        """Runs the agent once. Returns how it exited, and the gateway's report."""
        setup = self._setup
        if setup.model.is_subscription and terms.max_calls:
            return host_trials.run(
                setup.agent,
                setup.model,
                self._gateway,
                self._sandboxed,
                tree=tree,
                asked=asked,
                task=task,
                terms=terms,
                limits=setup.limits,
                secret=self._secret,
            )
        with self._gateway.session(setup.model, terms) as session:
            job = agents.job_for(
                setup.agent,
                task=asked,
                files=tree,
                model=setup.model,
                limits=setup.limits,
                secret=self._secret,
                gateway=session.serve,
                certificate=session.certificate,
                checkpoint=Checkpoint.loads(task.conversation) if task.conversation else None,
                served=Served.among(task.recordings.files),
            )
            ended = self._sandboxed(Isolation(setup.sandbox), job)
        return ended, session.report

    def _failure(self, ended: Exit, report: Report) -> str | None:
        if report.out_of_calls:
            return f"it had not finished after {self._setup.max_calls} calls (agent.max_calls)"
        with_message = replace(ended, stderr=ended.stderr.strip() or ended.stdout)
        return explain(with_message) if ended.failure else None


def check_job(setup: AgentSetup, task: Task, left: Tree, secret: tuple[Path, ...]) -> Job:
    """Returns the job that runs the task's check on the workspace that the agent `left`."""
    assert task.verify
    return Job(
        files=task.for_verifying(left),
        command=("/bin/sh", "-c", task.verify),
        stdin=b"",
        limits=setup.limits,
        secret=secret,
        environment=setup.agent.environment,
        programs=agents.programs_for(setup.agent),
        loopback=True,
    )


def distinctive_lines(version: Tree, asked: str, others: Tree) -> tuple[str, ...]:
    """Returns lines that can reach the model only if the agent reads this version's instructions.

    A skill's name and description do not count: a loader lists them whether or not it is used.
    """
    elsewhere = asked
    if skills.FILE in version:
        skill = skills.read(version[skills.FILE].data, "")
        texts, elsewhere = [skill.body], f"{asked}\n{skill.name}\n{skill.description}"
    else:
        texts = [f.data.decode(errors="replace") for p, f in version.items() if _is_markdown(p)]
    lines = {line.strip() for text in texts for line in text.splitlines()} - {""}
    longest = sorted((line for line in lines if line not in elsewhere), key=lambda x: (-len(x), x))
    unique = (
        line
        for line in longest[:SEARCHED_LINES]
        # A short line, such as a heading, may well be in the agent's own prompt.
        if 3 * len(line) >= min(60, len(longest[0]))
        and not any(line.encode() in file.data for file in others.values())
    )
    return tuple(islice(unique, WATCHED_LINES))


def describe_check(checked: Exit) -> str:
    """Describes the check's result, followed by the end of its redacted output."""
    text = redact((checked.stdout + checked.stderr).decode(errors="replace")).strip()
    return f"{CHECKED}{checked.failure or 'passed'}.\n{text[-CHECK_CHARACTERS:]}".strip()


def _describe_decision(decision: Decision, task: Task) -> str:
    reason, should = decision.reason, triggers.wanted(task)
    if should is not None:
        reason = triggers.describe(should_trigger=should, passed=decision.passed)
    return f"{CHECKED}{'passed' if decision.passed else 'failed'}: {reason}."


def _edits_between(before: Tree, after: Tree) -> list[Action]:
    def text(tree: Tree, path: str) -> str | None:
        return tree[path].data.decode(errors="replace") if path in tree else None

    edits = (
        Edit(path, text(before, path), text(after, path)) for path in files.changed(before, after)
    )
    return [Action("edit", redact(edit.added), edit.path) for edit in edits]


def _is_markdown(path: str) -> bool:
    return path.lower().endswith(".md")
