"""How a config names a plug-in, and gives it options."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, WithJsonSchema

from regraft import canonical
from regraft.installed import NAME, PREFIX


def _or_plugin(*built_in: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in built_in and not re.fullmatch(PREFIX + NAME, name):
            raise ValueError(f"{name!r} is not one of {', '.join(built_in)} or {PREFIX}NAME")
        return name

    return AfterValidator(check)


def _schema(*built_in: str) -> WithJsonSchema:
    plugin = {"pattern": f"^{PREFIX}{NAME}$"}
    return WithJsonSchema({"type": "string", "anyOf": [{"enum": list(built_in)}, plugin]})


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    """They are stored with the plan, and must come back as they were."""
    try:
        canonical.dumps(options)
    except ValueError as error:
        raise ValueError(f"{error}; write it as text") from None
    return options


_PROPOSERS = ("reflect", "examples", "command")
_SANDBOXES = ("auto", "bubblewrap", "landlock", "docker", "podman")

ProposerName = Annotated[str, _or_plugin(*_PROPOSERS), _schema(*_PROPOSERS)]
SandboxName = Annotated[str, _or_plugin(*_SANDBOXES), _schema(*_SANDBOXES)]
PluginName = Annotated[str, Field(pattern=f"^{NAME}$")]
PrefixedName = Annotated[str, Field(pattern=f"^{PREFIX}{NAME}$")]
Options = Annotated[dict[str, Any], AfterValidator(_plain)]
