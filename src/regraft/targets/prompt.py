"""The target for a prompt file that is sent to a model with each case's input."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

from regraft import canonical
from regraft.cases.case import Case, Task
from regraft.engine.edits.examples import PLACEHOLDER
from regraft.engine.plan import RelativePath
from regraft.engine.target import Target
from regraft.engine.trials.env import TrialEnv, calls_at_once
from regraft.errors import InputError
from regraft.files import Tree, text
from regraft.models import meter, reasoning
from regraft.models.gateway import can_raise_limit
from regraft.models.messages import Message, Request, TooLong, Usage
from regraft.models.profile import DEFAULT_OUTPUT_LIMIT, ModelProfile
from regraft.store.versions import Version
from regraft.trial import Output

BYTES_PER_TOKEN = 4
MAX_CHARACTERS_PER_TOKEN = 6  # on average over a prompt
_ANY_PLACEHOLDER = re.compile(r"\{\{ *[\w.]+ *\}\}|\$?\{[A-Za-z_]\w*\}")


class PromptTarget(Target):
    """Sends the prompt, any examples and the case's input to a model, in one call."""

    kind: Literal["prompt"] = "prompt"
    prompt: RelativePath
    examples: RelativePath | None = None
    model: ModelProfile

    keeps_solved: ClassVar[bool] = False

    def run(self, version: Version, value: Any, task: Task | None, env: TrialEnv) -> Output:
        try:
            request = self.request(version.files, value)
        except InputError as error:
            return Output("", failure=str(error))
        try:
            call, cut = env.ask(self.model, request, version)
        except TooLong:
            return Output("", failure="the prompt is too long for the model")
        return Output(
            call.reply.text,
            seconds=call.seconds,
            model_usd=call.usd,
            tokens=call.tokens,
            cut_off=cut,
        )

    def request(self, files: Tree, value: Any) -> Request:
        """Builds the request for one input. Raises InputError if the files are unusable.

        The prompt is the system message or, if it has the placeholder, wraps each user message.
        """
        if self.prompt not in files:
            raise InputError(f"{self.prompt} is missing")
        prompt = text(files, self.prompt).removeprefix("\ufeff").strip()
        template = prompt if PLACEHOLDER in prompt else PLACEHOLDER

        def user_message(asked: Any) -> Message:
            return Message("user", template.replace(PLACEHOLDER, canonical.as_text(asked)))

        messages = [Message("system", prompt)] if prompt and PLACEHOLDER not in prompt else []
        if self.examples and self.examples in files:
            for asked, answer in _read_examples(files, self.examples):
                messages += [user_message(asked), Message("assistant", canonical.as_text(answer))]
        return Request((*messages, user_message(value)))

    def concurrency(self, env: TrialEnv) -> int:
        return calls_at_once(self.model, env.workers.slots)

    def can_reuse(self, version: Version, value: Any, stored: Output) -> bool:
        """Returns False for a stored reply that has reasoning in it or may have been cut off.

        Earlier releases stored replies with their reasoning, and cut them off at the default limit.
        """
        if stored.failure:
            return True
        asked = "\n".join(message.text for message in self.request(version.files, value).messages)
        most_written = (stored.tokens or 0) - len(asked) // MAX_CHARACTERS_PER_TOKEN
        if can_raise_limit(self.model) and (
            not stored.value or most_written >= DEFAULT_OUTPUT_LIMIT
        ):
            return False
        return reasoning.answer_of(stored.value, asked) == (stored.value, True)

    def check_setup(self, files: Tree) -> None:
        self.request(files, "")

    def warnings(self, files: Tree) -> list[str]:
        """Warns of placeholders that only the user's own program fills."""
        prompt = files[self.prompt].data.decode(errors="replace") if self.prompt in files else ""
        if not (unfilled := sorted(set(_ANY_PLACEHOLDER.findall(prompt)) - {PLACEHOLDER})):
            return []
        return [
            f"Trials send {', '.join(unfilled[:5])} as it stands. If a case's input belongs there,"
            f" write {PLACEHOLDER} instead."
        ]

    @property
    def called_model(self) -> ModelProfile:
        return self.model

    def trial_usd(self, files: Tree, cases: Sequence[Case]) -> float | None:
        sample = cases[:100]
        source = sum(len(file.data) for file in files.values()) // BYTES_PER_TOKEN
        asked, answered = (
            sum(len(canonical.as_text(value)) for value in values) // len(sample) // BYTES_PER_TOKEN
            for values in ([c.input for c in sample], [c.expected for c in sample])
        )
        # Candidates tend to be longer than the prompt that they start from.
        return meter.cost(self.model, Usage(2 * source + asked + 200, answered + 20))

    def describe(self, files: Tree) -> str:
        how = " as its system prompt, and then a case's input"
        if self.prompt in files and PLACEHOLDER.encode() in files[self.prompt].data:
            how = f", with a case's input for {PLACEHOLDER}"
        description = f"The model {self.model.name} gets {self.prompt}{how}."
        if self.model.max_output_tokens < DEFAULT_OUTPUT_LIMIT:
            description += f" Its reply is cut off at {self.model.max_output_tokens:,} tokens."
        return f"{description} Every word is paid for in every call."

    def required_files(self) -> set[str]:
        return set(filter(None, (self.prompt, self.examples)))

    @property
    def prompt_file(self) -> str:
        return self.prompt

    @property
    def examples_file(self) -> str | None:
        return self.examples


def _read_examples(files: Tree, path: str) -> Iterator[tuple[Any, Any]]:
    """Yields the input and output of each example in a JSON Lines file."""
    for number, line in enumerate(text(files, path).removeprefix("\ufeff").split("\n"), 1):
        if not line.strip():
            continue
        try:
            example = canonical.loads(line)
            yield example["input"], example["output"]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f'{path}, line {number}: write each example as {{"input": ..., "output": ...}}'
            ) from None
