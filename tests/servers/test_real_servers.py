"""llama.cpp's server and Ollama. They may call out, so the checks run with loopback alone."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from regraft.models.embedded.source import parse
from regraft.models.embedded.weights import obtain
from regraft.progress import Progress
from tests.cluster.namespace import confined
from tests.support.parts import need

PROGRAMS = Path(__file__).parents[2] / ".tools/servers"


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_on_servers_that_others_wrote():
    need((PROGRAMS / "ollama").exists(), "Ollama and llama.cpp (run `make setup-servers`)")
    weights = obtain(parse("360m"), Progress())

    def check(chosen):
        with tempfile.TemporaryDirectory() as name:
            home = Path(name)
            (home / "model.gguf").symlink_to(weights)
            (home / "programs").symlink_to(PROGRAMS.resolve())
            checks = "tests/servers/inside/check_servers.py"
            return confined(home, sys.executable, "-m", "pytest", "-v", "-k", chosen, checks)

    with ThreadPoolExecutor() as pool:  # each server takes one core
        results = list(pool.map(check, ("ollama", "not ollama")))
    print(*(done.stdout for done in results))
    assert not any(done.returncode for done in results)
