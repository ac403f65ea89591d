"""The `regraft` command: its list of commands, and how each ending becomes an exit code."""

import atexit
import gc
import io
import os
import shlex
import signal
import sys
from contextlib import nullcontext
from importlib import import_module
from itertools import count
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, UnusedCliTokensError

from regraft.errors import RegraftError
from regraft.store import reserve

COMMANDS: dict[str, dict[str, tuple[str, ...]]] = {
    "Start": {
        "start": ("demo", "init", "doctor", "cases"),
        "shell": ("completion", "schema"),
    },
    "Learn": {
        "trajectories": ("trajectories",),
        "mine": ("mine", "ingest", "approve", "hook", "drain"),
        "record": ("record",),
    },
    "Improve": {"evolve": ("evolve", "audit")},
    "Review": {"review": ("review",), "lens": ("lens",)},
    "Compare": {"compare": ("compare", "import_")},
    "Release": {"release": ("promote", "install", "rollback", "restore", "exec_")},
    "Repair": {"repair": ("repair",)},
    "The built-in agent": {
        "chat": ("run", "chat"),
        "switches": ("stop", "panic", "undo", "redo", "self_"),
        "tool": ("tool",),
        "harness": ("harness",),
        "refine": ("refine",),
    },
    "For other agents": {"mcp": ("skill", "mcp")},
    "Inspect": {
        "report": ("report",),
        "status": ("status", "log", "diff", "replays", "verify", "gc"),
    },
}
# The commands that undo or trim, which must work on a full disk too.
URGENT = (
    *("rollback", "restore", "gc", "undo", "stop", "panic", "harness disable", "refine reject"),
    *(f"{group} rollback" for group in ("tool", "harness", "refine", "lens", "repair")),
)
INTERRUPTED = 3
YOUNG_OBJECTS = 50_000


def build() -> App:
    app = App(
        name="regraft",
        help="Improve a prompt, a program or a skill; keep a change only on evidence; undo it.",
        help_format="plaintext",
        version=_version,
    )
    order = count()
    for place, (title, modules) in enumerate(COMMANDS.items()):
        group = Group(title, sort_key=place)
        for module, names in modules.items():
            for name in names:
                function = getattr(import_module(f"regraft.cli.commands.{module}"), name)
                if isinstance(function, App):
                    function.group, function.sort_key = group, next(order)
                    app.command(function)
                else:
                    app.command(function, name=name.rstrip("_"), group=group, sort_key=next(order))
    for flag in ("--help", "--version"):
        app[flag].group = "Options"
    return app


def main() -> NoReturn:
    # Imports make many objects and no garbage. Searching them, then and at exit, is time lost.
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    try:
        run, bound, _ = build().parse_args(exit_on_error=False, print_error=False)
        urgent = any(" ".join(sys.argv[1:end]) in URGENT for end in (2, 3))
        with reserve.spendable() if urgent else nullcontext():
            code = run(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except UnusedCliTokensError as error:
        _fail(f"this command does not take {shlex.join(error.unused_tokens or ())}. See --help.", 1)
    except CycloptsError as error:
        _fail(f"{str(error).strip()} See --help.", 1)
    except RegraftError as error:
        _fail(str(error), error.exit_code)
    except KeyboardInterrupt as error:
        _fail(str(error) or "interrupted; the same command goes on from here", INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    except OSError as error:
        _fail(f"{error}; check the path, its permissions and the free space", 2)
    sys.exit(code or 0)


def _fail(message: str, code: int) -> NoReturn:
    from regraft.cli import output

    output.say(f"regraft: {message}", "red", console=output.err)
    if "--json" in sys.argv:
        output.emit_json({"error": message})
    sys.exit(code)


def _version() -> str:
    from importlib.metadata import version

    return version("regraft")
