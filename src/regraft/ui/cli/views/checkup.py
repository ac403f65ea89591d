"""What `doctor` finds. It calls nothing beyond this machine and its container engines."""

import os
import sqlite3
from dataclasses import replace

from regraft import installed
from regraft.agent import config
from regraft.cases.table import BUILT_IN
from regraft.errors import InputError, RegraftError
from regraft.home import home
from regraft.models import providers
from regraft.models.profile import ModelProfile
from regraft.sandbox.backends import Finding, for_isolation, survey, survey_engines
from regraft.sandbox.job import Isolation
from regraft.targets.config.overrides import Overrides
from regraft.ui.demos.starter import EMBEDDED, MODELS_BY_KEY

OLDEST_SQLITE = (3, 35)


def checkup() -> list[Finding]:
    return [
        *(replace(finding, name=f"{finding.name} sandbox") for finding in survey()),
        *(replace(finding, name=f"{finding.name} containers") for finding in survey_engines()),
        *(_model(name, f"{key} is set") for key, name in MODELS_BY_KEY.items()),
        _model(EMBEDDED, "installed; a model is downloaded on its first use"),
        _home(),
        _sqlite(),
        *([_agent_settings()] if config.path().exists() else []),
        *(_plugin(plugin) for kind in installed.KINDS for plugin in installed.declared(kind)),
    ]


def _plugin(plugin: installed.Plugin) -> Finding:
    title, origin = (
        f"{plugin.kind} plug-in {plugin.name}",
        f"{plugin.distribution} {plugin.version}",
    )
    if plugin.kind == "case reader" and plugin.name in BUILT_IN:
        return Finding(title, False, f"{origin}: never used, as regraft reads that suffix", ())
    try:
        installed.find(plugin.kind, plugin.name).factory()
        if plugin.kind == "sandbox":
            for_isolation(Isolation(installed.PREFIX + plugin.name))
    except RegraftError as error:
        return Finding(title, False, str(error), ())
    return Finding(title, True, origin + "; ran a test job" * (plugin.kind == "sandbox"), ())


def _model(name: str, fine: str) -> Finding:
    title = f"{name.partition(':')[0]} models"
    try:
        providers.check(ModelProfile(name=name))
    except InputError as error:
        return Finding(title, False, str(error), ())
    return Finding(title, True, fine, ())


def _home() -> Finding:
    folder = home().absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    works = nearest.is_dir() and os.access(nearest, os.W_OK)
    return Finding(
        "home", works, f"{folder}{'' if works else ' cannot be written; set REGRAFT_HOME'}", ()
    )


def _agent_settings() -> Finding:
    try:
        config.read(Overrides(), needs_model=False)
    except InputError as error:
        return Finding("agent.toml", False, str(error), ())
    return Finding("agent.toml", True, str(config.path()), ())


def _sqlite() -> Finding:
    works = sqlite3.sqlite_version_info >= OLDEST_SQLITE
    remedy = "" if works else "; the store needs 3.35, so use a newer Python"
    return Finding("store", works, f"SQLite {sqlite3.sqlite_version}{remedy}", ())
