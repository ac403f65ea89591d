"""Puts into words the codes of gates and signals, which the record and JSON keep."""

from regraft.gates.reversible import CHECK_NAMES
from regraft.gates.sentinel import INCIDENTS, SIGNAL_NAMES

# The gates of the stock kernel. A kernel that the agent has rewritten may have others.
KERNEL_CHECK_NAMES = {"G0": "build", "G1": "file list", "G2": "boot", "G3": "self-edit"}

_NAMES = SIGNAL_NAMES | {
    code: f"{name} check" for code, name in (CHECK_NAMES | KERNEL_CHECK_NAMES).items()
}
# The reasons of these incidents only repeat the names of their signals.
_REDUNDANT = {INCIDENTS[kind][3] for kind in ("reversal", "breach", "veto")}


def in_words(stored: str) -> str:
    """Returns a stored reason or gate name with its leading code, if any, replaced by a name.

    "G2" becomes "boot check", and "H1: the kernel crashed" becomes "crashes: the kernel crashed".
    """
    if stored == "root":  # the gate of a change that the supervisor itself could not check
        return "supervisor"
    code, *details = stored.split(": ")
    if code not in _NAMES:
        return stored
    if details and details[0] in _REDUNDANT:
        del details[0]
    return ": ".join([_NAMES[code], *details])
