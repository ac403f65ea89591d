"""Runs a case's matcher in a sandbox of its own, and probes it before any trial relies on it.

A matcher sees only requests, and answers with a place in their list, so it can invent nothing.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from regraft.canonical import clip
from regraft.files import File
from regraft.logs.exchanges import Exchange, Request, Served
from regraft.logs.lines import as_json
from regraft.models.relay.stand_ins import choices, key
from regraft.sandbox import backends
from regraft.sandbox.job import Job, Limits, explain
from regraft.sandbox.programs import PYTHON
from regraft.targets.agents.settings import script_source

LIMITS = Limits(timeout_seconds=20, output_bytes=2**20)
MAX_CHANGES = 12  # probes with one value changed, for each request
MAX_PROBLEMS, QUOTED = 8, 300
UNKNOWN = "zq7unrecorded"
_VALUE = re.compile(r"[^\W_]+")

Question = tuple[Request, list[int]]  # with the places of the exchanges that it may choose among
Answer = int | str | None  # the chosen place, or what went wrong


@dataclass(frozen=True)
class _Probe:
    request: Request
    among: list[int]
    means: Exchange | None
    why: str


def choose(served: Served, sandbox: str, request: Request) -> int | None:
    """Returns the place of the exchange that the matcher takes the request for."""
    (answer,) = _run(served, sandbox, [(request, choices(request, served.exchanges))])
    return answer if isinstance(answer, int) else None


def problems(served: Served, sandbox: str = "auto") -> list[str]:
    """Returns how the matcher fails its probes, which is nothing if it conforms."""
    probes, found = list(_probes(served)), dict[str, str]()
    answers = _run(served, sandbox, [(probe.request, probe.among) for probe in probes])
    for probe, answer in zip(probes, answers, strict=True):
        got = served.exchanges[answer] if isinstance(answer, int) else None
        asked = f"For `{clip(str(probe.request), QUOTED)}` ({probe.why})"
        if isinstance(answer, str):
            found.setdefault(answer, f"{asked}, {answer}")
        elif not _is_alike(served, got, probe.means):
            found[asked] = f"{asked}, it chose {_named(got)} and not {_named(probe.means)}"
    return list(found.values())[:MAX_PROBLEMS]


def _is_alike(served: Served, got: Exchange | None, means: Exchange | None) -> bool:
    """Returns whether `got` has a response that the request of `means` was given too."""
    if not (got and means):
        return got is means
    return any(one.response == got.response and key(one) == key(means) for one in served.exchanges)


def _named(exchange: Exchange | None) -> str:
    return f"`{clip(str(exchange), QUOTED)}`" if exchange else "None"


def _probes(served: Served) -> Iterator[_Probe]:
    assert served.matcher
    exchanges = served.exchanges
    answered = {key(one): one for one in exchanges if one.response is not None}
    known: list[tuple[Request, Exchange, str]] = [(e, e, "recorded") for e in answered.values()]
    known += [(e.request, exchanges[e.same_as], "an example") for e in served.matcher.examples]
    meant = {key(request) for request, _, _ in known}
    for request, means, why in known:
        among = choices(request, exchanges)
        yield _Probe(request, among, means, why)
        # Two requests that got different responses cannot mean the same.
        if others := [at for at in among if not _is_alike(served, exchanges[at], means)]:
            yield _Probe(request, others, None, f"{why}, but left out of `recorded` here")
        for changed in islice(_changed(request), MAX_CHANGES):
            if key(changed) not in meant:
                yield _Probe(changed, among, None, "never recorded")


def _changed(request: Request) -> Iterator[Request]:
    """Yields the request with something unknown added, and with each of its values changed."""
    sent, to = request.sent, request.to
    changes: list[dict[str, Any]] = []
    if isinstance(sent, dict):
        changes.append({"sent": sent | {UNKNOWN: UNKNOWN}})
    elif isinstance(sent, list):
        changes += [{"sent": [*sent, UNKNOWN]}, {"sent": [*sent, f"--{UNKNOWN}"]}]
    elif request.kind != "http":
        changes.append({"sent": f"{UNKNOWN} {sent}"})
    if "//" in to:
        origin, rest = re.split(r"(?<!/)(?=[/?](?!/))|\Z", to, maxsplit=1)
        changes.append({"to": f"{to}{'&' if '?' in to else '?'}{UNKNOWN}=1"})
        changes += ({"to": origin + other} for other in _others(rest))
    if isinstance(sent, str) and isinstance(parsed := as_json(sent), dict | list):
        changes += ({"sent": json.dumps(other)} for other in _others(parsed))
    else:
        changes += ({"sent": other} for other in _others(sent))
    return (request.model_copy(update=change) for change in changes)


def _others(value: Any) -> Iterator[Any]:
    """Yields copies of a JSON value that each differ in one word or number, the last first."""
    if isinstance(value, dict):
        yield from (value | {name: other} for name in value for other in _others(value[name]))
    elif isinstance(value, list):
        for at in reversed(range(len(value))):
            yield from ([*value[:at], other, *value[at + 1 :]] for other in _others(value[at]))
    elif isinstance(value, str):
        for word in reversed(list(islice(_VALUE.finditer(value), MAX_CHANGES))):
            other = f"{word[0]}7" if word[0].isdigit() else UNKNOWN
            yield value[: word.start()] + other + value[word.end() :]
    elif value is not None:
        yield not value if isinstance(value, bool) else value + 7


def _run(served: Served, sandbox: str, questions: Sequence[Question]) -> list[Answer]:
    assert served.matcher
    given = [[one.asked, [served.exchanges[at].asked for at in among]] for one, among in questions]
    scripts = {"matcher.py": served.matcher.code, "match.py": script_source("match.py")}
    job = Job(
        files={name: File(text.encode(errors="replace")) for name, text in scripts.items()},
        command=(str(PYTHON), "-I", "-S", "match.py"),
        stdin=json.dumps(given).encode(),
        limits=LIMITS,
    )
    ended = backends.choose(sandbox).run(job)
    with suppress(ValueError, TypeError, IndexError):
        return [
            among[answer] if isinstance(answer, int) else answer and str(answer)
            for answer, (_, among) in zip(json.loads(ended.stdout), questions, strict=True)
        ]
    why = explain(ended) if ended.failure else "it ended the program"
    return [f"it did not run: {why}"] * len(questions)
