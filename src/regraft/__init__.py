"""Let an agent improve its own harness: keep a change only on evidence, undo any of them.

One pipeline, whose every step writes to the `store`:

    observe   logs, cases, learn
    propose   search, targets
    try       trials, sandbox, models, agents
    judge     gates
    release   release

`search/conduct.py` takes one run through it. `builtin`, `review` and `repair` each set up such runs
for a target of their own.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regraft.api.call import evolve
    from regraft.api.result import Best, Result
    from regraft.cases.case import Case
    from regraft.errors import Fault, InputError, RegraftError
    from regraft.search.feedback import Feedback

__all__ = ["Best", "Case", "Fault", "Feedback", "InputError", "RegraftError", "Result", "evolve"]

# Imported on first use, since the command line starts through this module too.
_HOMES = {
    "evolve": "api.call",
    "Best": "api.result",
    "Result": "api.result",
    "Case": "cases.case",
    "Feedback": "search.feedback",
    "Fault": "errors",
    "InputError": "errors",
    "RegraftError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regraft' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"regraft.{_HOMES[name]}"), name)
    return value
