"""Reads what a test runner said. An exit status of 0 is not enough: the tests must be named."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import re2

from regraft.config.repository import Patterns
from regraft.redaction import Redactor
from regraft.settings import Settings

STATUS = "(the command's exit status)"
COUNTED = "(tests that unittest counts)"
SHOWN, SEARCHED = 3000, 20_000

_SUMMARY = re.compile(r"^Ran (\d{1,9}) tests? in \S+\n\n(?:OK|FAILED)(.*)$", re.MULTILINE)
_BROKEN = re.compile(r"^(FAIL|ERROR): (\w+ \([\w.]+\))", re.MULTILINE)
_NOT_RUN = re.compile(r"(?:skipped|expected failures)=(\d{1,9})")


class Report(Settings):
    # Counted, since several tests can have one name.
    passed: dict[str, int]
    ran: dict[str, int]
    failed: tuple[str, ...]
    asserted: bool  # some failed, and each of those by an assertion
    said: str  # the end of the output, redacted


def read(
    patterns: Patterns, junit: str, output: str, *, clean: bool, redactor: Redactor | None = None
) -> Report:
    """`clean` is whether the command exited with 0."""
    redactor = redactor or Redactor()
    passed, ran, failed, asserted = (
        _junit(patterns, junit) or _unittest(output) or _matched(patterns, output)
    )

    def masked(names: Counter[str]) -> Counter[str]:
        """A test's name can hold its parameters."""
        found = Counter[str]()
        for name, count in names.items():
            found[redactor.text(name)] += count
        return +found

    return Report(
        passed=masked(passed),
        ran=masked(ran),
        failed=(*sorted(masked(Counter(failed))), *[STATUS] * (not clean)),
        asserted=asserted and bool(failed),
        said=ending(output, redactor),
    )


def ending(output: str, redactor: Redactor) -> str:
    # Masked first, since a cut could take away what a secret is known by.
    return redactor.text(output.strip()[-SEARCHED:])[-SHOWN:]


Found = tuple[Counter[str], Counter[str], list[str], bool]


def _junit(patterns: Patterns, xml: str) -> Found | None:
    with suppress(ElementTree.ParseError):
        passed, failed, asserted = Counter[str](), [], True
        for test in ElementTree.fromstring(xml).iter("testcase"):
            name = "::".join(filter(None, (test.get("classname"), test.get("name"))))
            if faults := [each for each in test if each.tag in ("failure", "error")]:
                failed.append(name)
                for fault in faults:
                    told = "\n".join([*fault.attrib.values(), fault.text or ""])
                    asserted &= fault.tag == "failure" and bool(_names(patterns.assertion, told))
            elif test.find("skipped") is None:
                passed[name] += 1
        return passed, passed + Counter(failed), failed, asserted
    return None


def _unittest(output: str) -> Found | None:
    """It names only the tests that fail."""
    if not (summaries := _SUMMARY.findall(output)):
        return None
    ran = sum(int(count) - sum(map(int, _NOT_RUN.findall(rest))) for count, rest in summaries)
    broken = _BROKEN.findall(output)
    failed = list({name for _, name in broken})
    asserted = all(kind == "FAIL" for kind, _ in broken)
    return Counter({COUNTED: ran - len(failed)}), Counter({COUNTED: ran}), failed, asserted


def _matched(patterns: Patterns, output: str) -> Found:
    passed, failed = Counter(_names(patterns.passed, output)), _names(patterns.failed, output)
    return passed, passed + Counter(failed), failed, bool(_names(patterns.assertion, output))


def _names(pattern: str, text: str) -> list[str]:
    compiled: Any = re2.compile(pattern)
    found = filter(None, map(compiled.search, text.splitlines()))
    return [" ".join(filter(None, match.groups())).strip() for match in found]
