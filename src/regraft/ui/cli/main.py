"""The `regraft` command: its list of commands, and how each ending becomes an exit code."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import nullcontext
from importlib import import_module
from itertools import count
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, UnknownCommandError, UnusedCliTokensError

from regraft import quoting
from regraft.errors import RegraftError
from regraft.processes import ENDINGS
from regraft.store import reserve

# The commands of each module of `cli.commands`.
MODULES = {
    "start": ("demo", "init", "doctor", "cases"),
    "evolve": ("eval_", "evolve", "audit"),
    "release": ("promote", "install", "rollback", "restore", "exec_"),
    "status": ("status", "log", "diff", "replays", "verify", "gc"),
    "report": ("report",),
    "compare": ("compare", "import_"),
    "mine": ("mine", "ingest", "qualify", "draft", "approve", "hook", "drain"),
    "lessons": ("lessons",),
    "trajectories": ("trajectories",),
    "record": ("record",),
    "mcp": ("skill", "mcp", "connect"),
    "shell": ("completion", "schema"),
    "chat": ("run", "chat"),
    "switches": ("stop", "panic", "undo", "redo", "self_"),
    "tool": ("tool",),
    "harness": ("harness",),
    "refine": ("refine",),
    "review": ("review",),
    "lens": ("lens",),
    "repair": ("repair",),
}
# The first help page. After each of its commands come those that are listed in that one's help.
FIRST_PAGE: dict[str, dict[str, tuple[str, ...]]] = {
    "Start": {"demo": (), "init": ("schema", "completion"), "doctor": ("verify", "gc")},
    "Improve": {
        "eval": ("cases", "draft"),
        "mine": (
            "lessons",
            "ingest",
            "qualify",
            "approve",
            "record",
            "trajectories",
            "connect",
            "hook",
            "drain",
        ),
        "evolve": ("audit", "mcp", "skill"),
        "compare": ("import",),
    },
    "Release": {
        "promote": ("exec",),
        "install": ("restore",),
        "rollback": ("restore", "undo", "redo"),
        "status": ("log", "diff"),
        "report": ("replays",),
    },
    "Use the agent": {
        "chat": ("run", "stop", "panic", "undo", "redo", "self", "tool", "harness", "refine"),
        "review": ("lens",),
        "repair": (),
    },
}
# These commands serve every kind of target, so no group of commands has its own.
TAKE_A_TARGET = ("rollback", "promote", "status")
TARGET_OF_GROUP = {
    "tool": "tool:NAME",
    "lens": "lens:NAME",
    "harness": "generation",
    "repair": "repair",
}
# The commands that undo or trim, which must work on a full disk too.
URGENT = ("rollback", "restore", "gc", "undo", "stop", "panic", "harness disable", "refine reject")
INTERRUPTED = 3
YOUNG_OBJECTS = 50_000


def build() -> App:
    """The app with every command visible, as completion and "did you mean" need it."""
    app = App(
        name="regraft",
        help="Improve a prompt, a program or a skill; keep a change only on evidence; undo it.\n\n"
        "`regraft COMMAND --help` gives its flags, and the commands that go with it.",
        help_format="plaintext",
        version=_version,
    )
    for module, names in MODULES.items():
        for name in names:
            function = getattr(import_module(f"regraft.ui.cli.commands.{module}"), name)
            if isinstance(function, App):
                app.command(function)
            else:
                app.command(function, name=name.rstrip("_"))
    return app


def _arrange_help(app: App) -> None:
    """Leaves the main commands on the first page, and lists each other one where it serves."""
    for flag in ("--help", "--version"):
        app[flag].group = "Options"
    order = count()
    for place, (title, commands) in enumerate(FIRST_PAGE.items()):
        group = Group(title, sort_key=place)
        for name, related in commands.items():
            app[name].group, app[name].sort_key = group, next(order)
            lines = ["See also:"]
            for other in related:
                app[other].show = False
                lines.append(f"  regraft {other}: {app[other].help.strip().splitlines()[0]}")
            if related:
                app[name].help_epilogue = "\n".join(lines)


def main() -> NoReturn:
    # Imports make many objects and no garbage. Searching them, then and at exit, is time lost.
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for ending in ENDINGS:
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    try:
        app = build()
        run, bound, _ = app.parse_args(exit_on_error=False, print_error=False)
        if run == app.help_print:
            _arrange_help(app)
        urgent = any(" ".join(sys.argv[1:end]) in URGENT for end in (2, 3))
        with reserve.spendable() if urgent else nullcontext():
            code = run(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except CycloptsError as error:
        _fail(f"{_usage_error(error)} See --help.", 1)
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


def _usage_error(error: CycloptsError) -> str:
    message = _unused(error) if isinstance(error, UnusedCliTokensError) else str(error).strip()
    group, verb = [*sys.argv[1:3], "", ""][:2]
    if group in TARGET_OF_GROUP and verb in TAKE_A_TARGET and message.startswith("Unknown command"):
        return f"Did you mean `regraft {verb} --target {TARGET_OF_GROUP[group]}`? {message}"
    return message


def _unused(error: UnusedCliTokensError) -> str:
    """A group with a default command takes an unknown subcommand for a word too many."""
    words = error.unused_tokens or []
    if error.app and any(not name.startswith("-") for name in error.app):
        return str(UnknownCommandError(unused_tokens=words, app=error.app, verbose=False)).strip()
    return f"this command does not take {quoting.join(words)}."


def _fail(message: str, code: int) -> NoReturn:
    from regraft.ui.cli import output

    output.say(f"regraft: {message}", "red", console=output.err)
    if "--json" in sys.argv:
        output.emit_json({"error": message})
    sys.exit(code)


def _version() -> str:
    from importlib.metadata import version

    return version("regraft")
