"""The command for the notes that the built-in agent learns from use."""

from typing import Annotated

from cyclopts import App, Parameter


def _run(*words: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """Learn notes from conversations and logs; verify, approve or reject them."""
    from pathlib import Path

    from regraft.agent.supervisor.refine_commands import RefineCommands
    from regraft.ui.cli import output
    from regraft.ui.cli.display import display

    with display() as progress:
        commands = RefineCommands(Path.cwd().resolve(), progress, output.command("refine"))
        text = commands.run([*words])
    if text:
        output.say(text)


# Its arguments, --help among them, are parsed by the same code as the chat's /refine.
refine = App(name="refine", default_command=_run, help_flags=(), version_flags=())
