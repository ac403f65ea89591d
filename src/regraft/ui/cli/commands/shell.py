"""Commands whose output is for a shell or an editor."""

from typing import Annotated, Literal

from cyclopts import Parameter

from regraft.ui.cli.options import Json

# The library's script only defines its function, which zsh runs only from a file of that name.
ZSH_LOADER = """
if [[ $funcstack[1] == _regraft ]]; then
  _cyclopts_regraft "$@"
else
  compdef _cyclopts_regraft regraft
fi
"""


def completion(
    shell: Annotated[
        Literal["bash", "zsh", "fish"], Parameter(help="The shell that will load it.")
    ],
    *,
    json: Json = False,
) -> None:
    """Print a script that completes regraft's commands and flags."""
    from regraft.ui.cli import main, output

    script = main.build().generate_completion(shell=shell) + ZSH_LOADER * (shell == "zsh")
    if json:
        output.emit_json({"script": script})
    else:
        output.emit_text(script)


def schema(
    form: Annotated[
        Literal["toml", "json"],
        Parameter(help="toml is for regraft.toml, and json for evolution.json."),
    ] = "toml",
    *,
    json: Annotated[Json, Parameter(show=False)] = False,  # it prints JSON either way
) -> None:
    """Print the config's JSON Schema, for an editor."""
    from regraft.targets.config.schema import schema_of
    from regraft.ui.cli import output

    output.emit_json(schema_of(form))
