"""Installs plug-ins for one test."""

import os
import shutil
import tomllib
from pathlib import Path

OUTSIDE = Path(__file__).parents[1] / "plugins/outside"


class Site:
    """A folder on the command's path, laid out as an installer leaves one."""

    def __init__(self, folder):
        self.folder = folder
        self.env = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}

    def install(self, name, source, points, version="1.0"):
        self.remove(name)
        (self.folder / f"{name}.py").write_text(source)
        (info := self.folder / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        groups = (
            f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in named.items())
            for group, named in points.items()
        )
        (info / "entry_points.txt").write_text("".join(groups))

    def package(self, module, version="1.0"):
        project = tomllib.loads(module.with_name("pyproject.toml").read_text())["project"]
        self.install(module.stem, module.read_text(), project["entry-points"], version)

    def orchard(self, version="1.0"):
        self.package(OUTSIDE / "orchard.py", version)

    def odd(self, group, source, name="odd", version="1.0"):
        source = f"from regraft.plugins import *\nclass It:\n    {source}\n"
        self.install("odd", source, {f"regraft.{group}": {name: "odd:It"}}, version)

    def remove(self, name):
        for info in self.folder.glob(f"{name}-*.dist-info"):
            shutil.rmtree(info)
