"""How a git repository's tests are run. A version is a few of its files, laid over one commit."""

from typing import Annotated, Literal

import re2
from pydantic import AfterValidator, Field

from regraft.files import relative
from regraft.sandbox.job import Isolation, Limits, exports
from regraft.settings import Settings

Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Words = Annotated[tuple[Word, ...], Field(min_length=1, max_length=128)]
LIMITS = Limits(
    timeout_seconds=900, memory_mb=4096, processes=1024, disk_mb=2048, output_bytes=2**24
)


def _pattern(text: str) -> str:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(text, options)
    except re2.error:
        raise ValueError("it is not an RE2 pattern (no look-around or back-references)") from None
    return text


def _exportable(environment: dict[str, str]) -> dict[str, str]:
    exports(environment)
    return environment


Pattern = Annotated[str, Field(min_length=1), AfterValidator(_pattern)]


class Patterns(Settings):
    """For a runner that writes no JUnit report. These read TAP, `cargo test` and `go test -v`."""

    # One match for each test. Its groups are the test's name.
    passed: Pattern = r"^ *ok \d+ - ([^#]*)$|^test (.+) \.\.\. ok$|^ *--- PASS: (\S+)"
    failed: Pattern = r"^ *not ok \d+ - ([^#]*)$|^test (.+) \.\.\. FAILED$|^ *--- FAIL: (\S+)"
    assertion: Pattern = (
        r"AssertionError|AssertionFailed|ERR_ASSERTION|^assert |^Failed: |^Error: expect\("
        r"|^assertion .*failed|^ +\w+_test\.go:\d+: "
    )


class Runner(Settings):
    test: Words
    test_file: Words
    patterns: Patterns = Patterns()
    python_path: tuple[Annotated[str, AfterValidator(relative)], ...] | None = None
    environment: Annotated[dict[str, str], AfterValidator(_exportable)] = Field(
        default_factory=dict
    )
    sandbox: Literal["auto", "bubblewrap", "landlock", "docker", "podman"] = "auto"
    image: str | None = None
    runtime: str | None = None
    limits: Limits = LIMITS

    @property
    def isolation(self) -> Isolation:
        return Isolation(self.sandbox, self.image, self.runtime)


class Repository(Runner):
    """A repository at one commit, with the way to run its tests."""

    root: str
    commit: str
    paths: tuple[str, ...] = ()  # those that the version stands for
