"""The wheel, installed apart from the checkout by `make setup-wheel`."""

import json
import os
import re
import shlex
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.command import doubling_toml, shouter, shouting_toml
from tests.support.parts import need
from tests.support.scripted import ScriptedModel

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
WHEEL = ROOT / ".tools/wheel"


@pytest.fixture(autouse=True)
def installed():
    need((WHEEL / "bin/regraft").exists(), "the installed wheel")


def regraft(folder, *words, code=0):
    command = [WHEEL / "bin/regraft", *words]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done


def test_it_has_every_file_of_the_package_and_no_heavy_dependency():
    (built,) = WHEEL.glob("dist/*.whl")
    with zipfile.ZipFile(built) as wheel:
        shipped = {name for name in wheel.namelist() if name.startswith("regraft/")}
    own = (path for path in (ROOT / "src/regraft").rglob("*") if path.is_file())
    assert shipped == {str(p.relative_to(ROOT / "src")) for p in own if p.suffix != ".pyc"}
    names = {path.name.split("-")[0] for path in WHEEL.glob("lib/*/site-packages/*.dist-info")}
    assert "numpy" in names
    assert not names & {"torch", "ray", "xllamacpp", "huggingface_hub", "wasmtime", "mcp"}


def test_it_runs_the_readmes_main_job(tmp_path):
    block = re.search(r"cd my-project\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    prompts, version = [], ""
    with ScriptedModel(shouter) as model:
        shouting_toml(tmp_path, model.url).unlink()
        block = re.sub(r"--model \S+", f"--model scripted --base-url {model.url}", block)
        for line in block.splitlines():
            words = shlex.split(line.replace("VERSION", version), comments=True)[1:]
            said = json.loads(regraft(tmp_path, *words, "--json").stdout)
            version = version or said.get("candidate", "")
            prompts.append((tmp_path / "prompt.md").read_text())
    installed = prompts.pop(-2)
    # `init` lists the examples proposer first, and its examples solve every case.
    assert re.fullmatch(r"Repeat the word\.\n(\nInput: [a-z \d]+\nOutput: [A-Z \d]+\n)+", installed)
    assert set(prompts) == {"Repeat the word.\n"}
    assert "a proven gain" in (tmp_path / "regraft-report.html").read_text()


@pytest.mark.parametrize(
    ("command", "package"),
    [
        ("demo", "xllamacpp"),
        ("mcp regraft.toml", "mcp<"),
        ("evolve --allow-source-access --cluster 127.0.0.1:9", "ray<"),
    ],
)
def test_a_missing_extra_names_its_install_command(tmp_path, command, package):
    doubling_toml(tmp_path, '[model]\nname = "unused"\nbase_url = "http://127.0.0.1:9/v1"')
    error = regraft(tmp_path, *command.split(), code=1).stderr
    assert re.search(f"Install it with: .*pip .*{WHEEL}.*{package}", error), error
