import shlex
import sys
from importlib.metadata import metadata

import pytest

from regraft import extras
from regraft.errors import InputError


@pytest.mark.parametrize("extra", metadata("regraft").get_all("Provides-Extra"))
def test_the_command_names_this_python_and_packages_other_than_regraft(extra, monkeypatch):
    monkeypatch.setenv("PATH", "")
    words = shlex.split(extras.install_command(extra))
    assert words[:4] == ["pip", "--python", sys.executable, "install"]
    assert words[4:] and not any("regraft" in word for word in words[4:])


def test_uv_is_named_where_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "uv").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    *command, package = shlex.split(extras.install_command("ray"))
    assert command == ["uv", "pip", "install", "--python", sys.executable]
    assert package.startswith("ray<")


def test_one_missing_module_is_enough():
    extras.require("wasm", "json", needed_by="This tool")
    with pytest.raises(InputError, match=r"This tool needs the wasm extra\. .*wasmtime"):
        extras.require("wasm", "json", "not_installed", needed_by="This tool")
