"""Tools that are only data: steps that fill templates, match patterns and follow JSON paths.

    [{"name": "version", "regex": "v([0-9.]+)", "input": "text"},
     {"name": "owner", "path": "$.owner.name", "input": "package"},
     {"name": "line", "template": "{{owner}} ships {{version}}"}]

A step reads arguments and earlier steps by name. The last step's value is the output.
"""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

import re2
from pydantic import AfterValidator, Field, model_validator

from regraft import canonical
from regraft.agent.tools.failure import ToolFailed
from regraft.settings import Settings

MAX_STEPS = 32
MAX_VALUE_BYTES = 256 * 2**10  # of each argument that is read, and each step's value
MAX_GROUPS = 16
MAX_MATCHES = 1000
MAX_REGEX_INSTRUCTIONS = 5000  # instructions of a compiled pattern
# At worst a search runs each instruction on each byte, for about 10 ns, and cannot be interrupted.
MAX_SEARCH_WORK = 20_000_000
# Each of many matches may read the rest of the text, so their cost is known only by trying.
MAX_CPU_SECONDS = 0.25

_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
_SLOT = re.compile(r"\{\{([^{}]*)\}\}")
_SEGMENT = re.compile(
    r"""\.(?P<name>[\w-]+) | \['(?P<single>[^'\\]*)'\] | \["(?P<double>[^"\\]*)"\]
        | \[(?P<index>-?[0-9]{1,9})\] | \.\* | \[\*\]""",
    re.VERBOSE,
)

Name = Annotated[str, Field(pattern=f"^{_NAME}$")]
Segment = str | int | None  # a key, an index, or every child


class ToolStep(Settings):
    name: Name
    template: str | None = Field(default=None, max_length=16_384)
    regex: str | None = Field(default=None, max_length=512)
    path: str | None = Field(default=None, max_length=256)
    input: Name | None = None
    all: bool = False

    @property
    def reads(self) -> list[str]:
        if self.input is not None:
            return [self.input]
        return [slot.strip() for slot in _SLOT.findall(self.template or "")]

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        try:
            self._check()
        except ValueError as error:
            raise ValueError(f"step {self.name!r} {error}") from None
        return self

    def _check(self) -> None:
        if sum(kind is not None for kind in (self.template, self.regex, self.path)) != 1:
            raise ValueError("needs exactly one of template, regex and path")
        if self.all and self.regex is None:
            raise ValueError("has `all`, which only a regex takes")
        if self.template is not None and self.input is not None:
            raise ValueError("has an input, but a template names its own, as in {{text}}")
        if self.template is None and self.input is None:
            raise ValueError("needs an input: the name of an argument or an earlier step")
        for name in self.reads:
            if not re.fullmatch(_NAME, name):
                raise ValueError(
                    f"has {name[:40]!r} in double braces, where only a name can stand; take a"
                    " part of a value with a path step"
                )
        if self.regex is not None:
            _compile(self.regex)
        if self.path is not None:
            _segments(self.path)


def _in_order(steps: tuple[ToolStep, ...]) -> tuple[ToolStep, ...]:
    taken: set[str] = set()
    for step in steps:
        taken.update(step.reads)
        if step.name in taken:
            raise ValueError(
                f"step {step.name!r} has the name of an earlier step, or of something that is read"
                " before it has run; rename it, or move it up"
            )
        taken.add(step.name)
    return steps


Steps = Annotated[
    tuple[ToolStep, ...], Field(min_length=1, max_length=MAX_STEPS), AfterValidator(_in_order)
]


def inputs(steps: Steps) -> list[str]:
    """Returns the names that must be passed as arguments, in the order of their first use."""
    made = {step.name for step in steps}
    return list(dict.fromkeys(name for step in steps for name in step.reads if name not in made))


def run(steps: Steps, arguments: Mapping[str, Any]) -> Any:
    """Runs the steps, and returns the last one's value."""
    deadline = time.thread_time() + MAX_CPU_SECONDS
    values: dict[str, Any] = {}
    texts: dict[str, bytes] = {}
    for name in inputs(steps):
        if name not in arguments:
            raise ToolFailed(f"needs the argument {name!r}")
        try:
            values[name], texts[name] = arguments[name], _text(arguments[name])
        except ValueError as error:
            raise ToolFailed(f"cannot read the argument {name!r}: {error}") from None
    for step in steps:
        try:
            _in_time(deadline)
            value = _apply(step, values, texts, deadline)
            values[step.name], texts[step.name] = value, _text(value)
        except ValueError as error:
            raise ToolFailed(f"failed at step {step.name!r}: {error}") from None
    return values[steps[-1].name]


def _apply(step: ToolStep, values: dict[str, Any], texts: dict[str, bytes], deadline: float) -> Any:
    if step.template is not None:
        return _fill(step.template, texts)
    assert step.input is not None
    if step.path is not None:
        return _follow(step.path, values[step.input])
    assert step.regex is not None
    return _extract(step.regex, texts[step.input], step.all, deadline)


def _text(value: Any) -> bytes:
    try:
        text = canonical.as_text(value).encode()
    except UnicodeEncodeError:
        raise ValueError("the text is not valid Unicode") from None
    _within_size(len(text))
    return text


def _within_size(size: int) -> None:
    if size > MAX_VALUE_BYTES:
        raise ValueError(f"the value is over {MAX_VALUE_BYTES // 2**10} KiB")


def _in_time(deadline: float) -> None:
    if time.thread_time() > deadline:
        raise ValueError(f"the steps took more than {MAX_CPU_SECONDS} s of processor time")


def _fill(template: str, texts: dict[str, bytes]) -> str:
    pieces = [
        texts[piece.strip()] if at % 2 else piece.encode()
        for at, piece in enumerate(_SLOT.split(template))
    ]
    _within_size(sum(map(len, pieces)))  # before joining, which could take a gigabyte
    return b"".join(pieces).decode()


def _compile(regex: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 2**20
    try:
        pattern = re2.compile(regex.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(
            f"has a regex that RE2 refuses: {reason!r} (it has no lookaround or backreferences)"
        ) from None
    if pattern.programsize > MAX_REGEX_INSTRUCTIONS:
        raise ValueError(
            f"has a regex of over {MAX_REGEX_INSTRUCTIONS:,} instructions; use + or * for a large"
            " count"
        )
    if pattern.groups > MAX_GROUPS:
        raise ValueError(f"has a regex with over {MAX_GROUPS} groups; write the rest as (?:...)")
    if 0 < len(pattern.groupindex) < pattern.groups:
        raise ValueError("has a regex with named and unnamed groups; write the latter as (?:...)")
    return pattern


def _extract(regex: str, text: bytes, every: bool, deadline: float) -> Any:
    pattern = _compile(regex)
    if len(text) > (limit := MAX_SEARCH_WORK // pattern.programsize):
        raise ValueError(f"a regex of this size can search only {limit:,} bytes; simplify it")
    if not every:
        if match := pattern.search(text):
            return _captured(match)
        raise ValueError("the regex does not match")
    found = []
    for match in pattern.finditer(text):
        _in_time(deadline)
        if match.end() > match.start():
            found.append(_captured(match))
        if len(found) > MAX_MATCHES:
            raise ValueError(f"the regex matches more than {MAX_MATCHES:,} times")
    return found


def _captured(match: Any) -> Any:
    """Returns an object for named groups, a list for several, or else one text."""
    groups = [  # \C can cut a character in two
        None if group is None else group.decode(errors="replace")
        for group in match.groups() or [match.group()]
    ]
    if names := match.re.groupindex:
        return {name.decode(): groups[number - 1] for name, number in names.items()}
    return groups if len(groups) > 1 else groups[0]


def _segments(path: str) -> list[Segment]:
    """Parses a path. It allows no filters, unions or `..`, so nothing is visited twice."""
    if not path.startswith("$") or _SEGMENT.sub("", path[1:]):
        raise ValueError(
            "has a path that cannot be read; write $ and then any of .name, ['name'], [0], [-1]"
            " and [*]"
        )
    return [
        int(part["index"]) if part["index"] else part.lastgroup and part[part.lastgroup]
        for part in _SEGMENT.finditer(path, 1)
    ]


def _follow(path: str, value: Any) -> Any:
    if isinstance(value, str):
        try:
            value = canonical.loads(value)
        except ValueError:
            raise ValueError("the input is text that is not JSON") from None
    segments, found = _segments(path), [value]
    for segment in segments:
        found = [child for parent in found for child in _children(parent, segment)]
    if None in segments:
        return found
    if not found:
        raise ValueError(f"there is nothing at {path!r}")
    return found[0]


def _children(parent: Any, segment: Segment) -> Iterator[Any]:
    match parent, segment:
        case dict(), None:
            yield from parent.values()
        case list(), None:
            yield from parent
        case dict(), str() if segment in parent:
            yield parent[segment]
        case list(), int() if -len(parent) <= segment < len(parent):
            yield parent[segment]
