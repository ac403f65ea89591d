"""Runs a version on one input: a command in a sandbox, or a prompt through the gateway."""

import json
import time
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from regraft import canonical
from regraft.cases.task import Task
from regraft.config.plan import (
    AgentHarness,
    CommandHarness,
    LensHarness,
    PromptHarness,
    harness_from,
)
from regraft.config.repository import RepositoryHarness
from regraft.config.tool import ToolHarness
from regraft.errors import InputError
from regraft.files import Tree
from regraft.models import reasoning
from regraft.models.gateway import Call, Gateway, can_raise_limit
from regraft.models.messages import TooLong
from regraft.models.names import split_name
from regraft.models.profile import USUAL_LIMIT, ModelProfile
from regraft.progress import Progress
from regraft.sandbox.exits import explain
from regraft.sandbox.job import Exit, Isolation, Job
from regraft.sandbox.workers import Placement, Workers
from regraft.store.answers import Answers
from regraft.store.ledger import Account, Spend
from regraft.store.store import Store
from regraft.store.versions import Version, short
from regraft.trial import CutOff, Output
from regraft.trials import prompts, repository_trials
from regraft.trials.lens_trials import LensTrials
from regraft.trials.replay import Replayer
from regraft.trials.run import Run
from regraft.trials.tool_trials import ToolTrials

CALLS_AT_ONCE = 4
MOST_CHARACTERS_IN_A_TOKEN = 6  # on average over a prompt
RESERVES = " (a job reserves all of its time limit)"


def calls_at_once(model: ModelProfile, asked: int | None) -> int:
    """The embedded model takes every core for one call."""
    return 1 if split_name(model)[0] == "embedded" else asked or CALLS_AT_ONCE


class Executor:
    def __init__(
        self, store: Store, run: Run, account: Account, progress: Progress, placement: Placement
    ) -> None:
        self._run, self.account, self._progress = run, account, progress
        self._store, self._asked = store, placement.workers
        self.workers = Workers(placement)
        self.gateway = Gateway(account, progress)
        self._tools = ToolTrials(store, run, self.gateway)
        self._lenses = LensTrials(self.gateway, Answers(store.outputs, run.id, [run.id]))
        self.stopped = self._said_cut_off = False

    def side_by_side(self) -> int:
        """How many of the run's trials go at once."""
        harness = self._run.plan.harness
        if isinstance(harness, PromptHarness):
            return calls_at_once(harness.model, self.workers.slots)
        if not isinstance(harness, CommandHarness | AgentHarness):
            return self._asked or 1  # only the caller knows if its function bears threads
        width = self.workers.side_by_side(harness.limits)
        if self._asked and width < self._asked:
            self._progress.warn(
                f"There is room for {width} trials at once, not {self._asked}. For more, lower the"
                " cpus or the memory that each may take."
            )
        return width

    def stop(self) -> None:
        """End what other threads have in flight, as far as it can be ended."""
        self.stopped = True
        self.gateway.stop()
        self._tools.stop()
        self.workers.stop()

    def close(self) -> None:
        self.workers.close()
        self.gateway.close()

    def execute(self, version: Version, value: Any, task: Task | None = None) -> Output:
        harness = harness_from(version.harness)
        if isinstance(harness, AgentHarness):
            asked = canonical.as_text(value)
            done = self.replayer(harness).run(version.files, asked, task or Task(), self._baseline)
            return replace(done, value=reasoning.answer_of(done.value, asked)[0])
        if isinstance(harness, CommandHarness):
            return self._command(harness, version.files, value)
        if isinstance(harness, PromptHarness):
            return self._prompt(harness, version, value)
        if isinstance(harness, ToolHarness):
            return self._tools.run(version, harness, value)
        if isinstance(harness, LensHarness):
            return self._lenses.run(harness, version.files, self._baseline, value)
        if isinstance(harness, RepositoryHarness):
            here = partial(self.sandboxed, local=True)  # where its dependencies are installed
            return repository_trials.attempt(
                self._store, harness, version.files, value, self._run.secret, here
            )
        raise InputError(
            f"version {short(version.id)} is run by a Python program's own `evaluate`;"
            " only regraft.evolve can try it"
        )

    def replayer(self, harness: AgentHarness) -> Replayer:
        here = partial(self.sandboxed, local=True)
        return Replayer(harness, self.gateway, here, self._run.secret)

    def sandboxed(self, isolation: Isolation, job: Job, *, local: bool = False) -> Exit:
        rate = self._run.plan.budget.compute_usd_per_second
        if not rate:
            return self.workers.run(isolation, job, local=local)
        longest = job.limits.timeout_seconds * (2 if job.build else 1)
        with self.account.calling(Spend(compute_usd=rate * longest), "sandbox", RESERVES) as held:
            started, seconds = time.monotonic(), None
            try:
                ended = self.workers.run(isolation, job, local=local)
                seconds = ended.seconds + ended.build_seconds
            finally:
                used = time.monotonic() - started if seconds is None else seconds
                self.account.settle(held, Spend(compute_usd=rate * min(used, longest)))
        return ended

    @cached_property
    def _baseline(self) -> Tree:
        with self._store.db.lock:
            return self._store.versions.get(self._run.baseline).files

    def _command(self, harness: CommandHarness, tree: Tree, value: Any) -> Output:
        line = json.dumps(value) if harness.io == "json" else canonical.as_text(value)
        stdin = f"{line}\n".encode(errors="replace")
        job = Job(tree, harness.command, stdin, harness.limits, harness.build, self._run.secret)
        ended = self.sandboxed(harness.isolation, job)
        text = ended.stdout.decode(errors="replace")
        if ended.failure:
            return Output(text, failure=explain(ended), seconds=ended.seconds)
        if harness.io == "text":
            return Output(text, seconds=ended.seconds)
        try:
            return Output(canonical.loads(text), is_json=True, seconds=ended.seconds)
        except ValueError as error:
            failure = f'stdout is not exactly one JSON value ({error}), as io = "json" needs'
            return Output(text, failure=failure, seconds=ended.seconds)

    def _prompt(self, harness: PromptHarness, version: Version, value: Any) -> Output:
        try:
            request = prompts.request(harness, version.files, value)
        except InputError as error:
            return Output("", failure=str(error))
        sparing = version.id != self._run.baseline  # a candidate may be one that never stops
        try:
            call = self.gateway.call(
                harness.model, request, "trial", writer=version.id, sparing=sparing
            )
        except TooLong:
            return Output("", failure="the prompt is too long for the model")
        cut = self._cut_off(harness.model, call) if call.reply.ending == "cut_off" else None
        return Output(
            call.reply.text, False, None, call.seconds, call.usd, call.tokens, cut_off=cut
        )

    def _cut_off(self, model: ModelProfile, call: Call) -> CutOff:
        if split_name(model)[0] == "embedded":  # these do not reason, and often never stop
            return CutOff(call.limit, None)
        remedy = None
        if call.unaffordable:
            remedy = "raise the limits under [budget], which have no room for a longer reply"
        elif not can_raise_limit(model):
            remedy = "raise the model's max_output_tokens, or remove it"
        if not self._said_cut_off:
            self._said_cut_off = True
            self._progress.warn(
                f"A reply of {model.name} was cut off at {call.limit:,} tokens. "
                + (
                    f"If it needs more, {remedy}."
                    if remedy
                    else "It is graded as it stands, unless you set a higher max_output_tokens."
                )
            )
        return CutOff(call.limit, remedy)

    def still_stands(self, version: Version, value: Any, kept: Output) -> bool:
        """Earlier releases kept replies with their reasoning, and cut off at the usual limit."""
        harness = harness_from(version.harness)
        if not isinstance(harness, PromptHarness) or kept.failure:
            return True
        asked = "\n".join(m.text for m in prompts.request(harness, version.files, value).messages)
        most_written = (kept.tokens or 0) - len(asked) // MOST_CHARACTERS_IN_A_TOKEN
        if can_raise_limit(harness.model) and (not kept.value or most_written >= USUAL_LIMIT):
            return False
        return reasoning.answer_of(kept.value, asked) == (kept.value, True)
