"""How a prompt version and an input become a request, and how examples are written into one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from regraft import canonical, files
from regraft.cases.answers import model_answer
from regraft.cases.case import DEVELOPMENT, Case
from regraft.config.plan import PromptHarness
from regraft.errors import InputError
from regraft.files import Tree
from regraft.models.messages import Message, Request

PLACEHOLDER = "{{input}}"
_ANY_PLACEHOLDER = re.compile(r"\{\{ *[\w.]+ *\}\}|\$?\{[A-Za-z_]\w*\}")


def request(harness: PromptHarness, tree: Tree, value: Any) -> Request:
    """The prompt is the system message or, if it has the placeholder, wraps each user message.

    Raises InputError for files that make no request.
    """
    if harness.prompt not in tree:
        raise InputError(f"{harness.prompt} is missing")
    prompt = files.text(tree, harness.prompt).removeprefix("\ufeff").strip()
    template = prompt if PLACEHOLDER in prompt else PLACEHOLDER

    def asks(asked: Any) -> Message:
        return Message("user", template.replace(PLACEHOLDER, canonical.as_text(asked)))

    messages = [Message("system", prompt)] if prompt and PLACEHOLDER not in prompt else []
    if harness.examples and harness.examples in tree:
        for asked, answer in _turns(tree, harness.examples):
            messages += [asks(asked), Message("assistant", canonical.as_text(answer))]
    return Request((*messages, asks(value)))


def unfilled(harness: object, tree: Tree) -> set[str]:
    """The placeholders that the owner's own program fills. A trial sends them as they stand."""
    if not isinstance(harness, PromptHarness) or harness.prompt not in tree:
        return set()
    text = tree[harness.prompt].data.decode(errors="replace")
    return set(_ANY_PLACEHOLDER.findall(text)) - {PLACEHOLDER}


def as_turn(case: Case) -> str:
    """A line of an examples file."""
    return canonical.as_text({"input": case.input, "output": model_answer(case.expected)}) + "\n"


def as_passage(case: Case) -> str:
    """An example within a prompt's own text."""
    asked, answer = map(canonical.as_text, (case.input, model_answer(case.expected)))
    return f"Input: {asked}\nOutput: {answer}\n"


def demonstrated(tree: Tree, cases: Iterable[Case]) -> set[str]:
    """The keys of the development cases that a version holds as examples, answer and all."""
    marks = (b'{"input": ', b"Input: ")
    texts = [file.data for file in tree.values() if any(mark in file.data for mark in marks)]
    if not texts:
        return set()
    text = b"\n".join(texts).decode(errors="replace").replace("\r\n", "\n") + "\n"
    return {
        case.key
        for case in cases
        if case.lane == DEVELOPMENT and (as_turn(case) in text or as_passage(case) in text)
    }


def _turns(tree: Tree, path: str) -> Iterator[tuple[Any, Any]]:
    for number, line in enumerate(files.text(tree, path).removeprefix("\ufeff").split("\n"), 1):
        if not line.strip():
            continue
        try:
            example = canonical.loads(line)
            yield example["input"], example["output"]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f'{path}, line {number}: write each example as {{"input": ..., "output": ...}}'
            ) from None
