"""Parses a test runner's report, since an exit status of 0 does not show which tests ran."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import re2

from regraft.redaction import Redactor
from regraft.settings import Settings
from regraft.targets.repair.repository import Patterns

STATUS = "(the command's exit status)"
COUNTED = "(tests that unittest counts)"
SHOWN_CHARACTERS, REDACTED_CHARACTERS = 3000, 20_000

_SUMMARY = re.compile(r"^Ran (\d{1,9}) tests? in \S+\n\n(?:OK|FAILED)(.*)$", re.MULTILINE)
_BROKEN = re.compile(r"^(FAIL|ERROR): (\w+ \([\w.]+\))", re.MULTILINE)
_NOT_RUN = re.compile(r"(?:skipped|expected failures)=(\d{1,9})")


# Tests that passed, tests that ran, failed tests' names, and whether all failed by an assertion.
_Parsed = tuple[Counter[str], Counter[str], list[str], bool]


class RunnerReport(Settings):
    """The results of one run of the tests. Its fields are stored."""

    # Counted, since several tests can have one name.
    passed: dict[str, int]
    ran: dict[str, int]
    failed: tuple[str, ...]
    asserted: bool  # at least one failed, and every failure was an assertion
    said: str  # the end of the output, redacted


def read(
    patterns: Patterns, junit: str, output: str, *, clean: bool, redactor: Redactor | None = None
) -> RunnerReport:
    """Parses a JUnit report, or else the output. `clean` is whether the command exited with 0."""
    redactor = redactor or Redactor()
    passed, ran, failed, asserted = (
        _parse_junit(patterns, junit)
        or _parse_unittest(output)
        or _parse_by_patterns(patterns, output)
    )

    def masked(names: Counter[str]) -> Counter[str]:
        """Redacts test names, which can hold their parameters."""
        found = Counter[str]()
        for name, count in names.items():
            found[redactor.text(name)] += count
        return +found

    failures = sorted(masked(Counter(failed)))
    if not clean:
        failures.append(STATUS)
    return RunnerReport(
        passed=masked(passed),
        ran=masked(ran),
        failed=tuple(failures),
        asserted=asserted and bool(failed),
        said=output_tail(output, redactor),
    )


def output_tail(output: str, redactor: Redactor) -> str:
    """Returns the end of the output, redacted."""
    # Redacted before the final cut, which could remove the prefix that identifies a secret.
    return redactor.text(output.strip()[-REDACTED_CHARACTERS:])[-SHOWN_CHARACTERS:]


def _parse_junit(patterns: Patterns, xml: str) -> _Parsed | None:
    with suppress(ElementTree.ParseError):
        passed, failed, asserted = Counter[str](), [], True
        for test in ElementTree.fromstring(xml).iter("testcase"):
            name = "::".join(filter(None, (test.get("classname"), test.get("name"))))
            if faults := [each for each in test if each.tag in ("failure", "error")]:
                failed.append(name)
                for fault in faults:
                    details = "\n".join([*fault.attrib.values(), fault.text or ""])
                    asserted &= fault.tag == "failure" and bool(_names(patterns.assertion, details))
            elif test.find("skipped") is None:
                passed[name] += 1
        return passed, passed + Counter(failed), failed, asserted
    return None


def _parse_unittest(output: str) -> _Parsed | None:
    """Parses unittest's output, which names only the tests that fail."""
    if not (summaries := _SUMMARY.findall(output)):
        return None
    ran = sum(int(count) - sum(map(int, _NOT_RUN.findall(rest))) for count, rest in summaries)
    broken = _BROKEN.findall(output)
    failed = list({name for _, name in broken})
    asserted = all(kind == "FAIL" for kind, _ in broken)
    return Counter({COUNTED: ran - len(failed)}), Counter({COUNTED: ran}), failed, asserted


def _parse_by_patterns(patterns: Patterns, output: str) -> _Parsed:
    """Parses any other runner's output with the configured patterns."""
    passed, failed = Counter(_names(patterns.passed, output)), _names(patterns.failed, output)
    return passed, passed + Counter(failed), failed, bool(_names(patterns.assertion, output))


def _names(pattern: str, text: str) -> list[str]:
    compiled: Any = re2.compile(pattern)
    found = filter(None, map(compiled.search, text.splitlines()))
    return [" ".join(filter(None, match.groups())).strip() for match in found]
