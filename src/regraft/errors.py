"""The errors that are shown to the user, each with its exit code.

A message names what is wrong, where, and the remedy. Any other exception is a bug.
"""


class RegraftError(Exception):
    """The base of all errors that regraft raises on purpose."""

    exit_code = 2


class InputError(RegraftError, ValueError):
    """Something the user gave is wrong: a config, a case file, a key, a path."""

    exit_code = 1


class Fault(RegraftError):
    """The infrastructure failed: a provider, the sandbox, a grader or the store.

    A fault never counts as a version's score.
    """


class Outage(Fault):
    """A fault that may be temporary, so the same step is worth retrying."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(Fault):
    """An outage that has outlasted its retries. Only a campaign keeps waiting after this."""


class Unexplained(Outage):
    """A failure whose cause may be the infrastructure or the version under trial.

    Running the baseline on the same case shows which.
    """


class BudgetExhausted(RegraftError):
    """The next call or trial does not fit in the remaining budget."""


class DayExhausted(RegraftError):
    """The day's budget is spent. This pauses a run, whereas `BudgetExhausted` ends it."""
