"""Clusters that cannot run a job. These tests bring their own nodes."""

import re
import shutil
import socket

import pytest

from regraft.errors import Fault, InputError, Outage
from regraft.sandbox.cluster import client
from regraft.sandbox.job import Limits
from tests.cluster.nodes import BUBBLEWRAP, shell
from tests.support.command import FIXED, doubling_toml, edited_copy, refusal


def test_an_address_where_nothing_listens(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("REGRAFT_CLUSTER", f"127.0.0.1:{closed.getsockname()[1]}")
        candidate = edited_copy(tmp_path, FIXED)
        said = refusal("evolve", doubling_toml(tmp_path), "--candidate", candidate, code=2)
    assert "no Ray cluster answers at 127.0.0.1" in said


def test_an_address_that_stays_silent(join, monkeypatch):
    monkeypatch.setattr(client, "START_SECONDS", 3)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "made-up")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        workers = join(f"127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(Fault, match="has not answered for 3 s"):
            workers.side_by_side(Limits())


def test_a_wrong_token(head, join, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "mistyped")
    with pytest.raises(Fault, match=r"could not join .* its token"):
        join().side_by_side(Limits())


def test_a_head_alone(head, join):
    with pytest.raises(Fault, match=r"no node .* offers CPUs and memory"):
        join().side_by_side(Limits())


def test_nodes_that_lack_something(head, join, tmp_path):
    for name in ("bare", "old/regraft-0.0.1.dist-info", "open"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "bare/sitecustomize.py").write_text("import sys; sys.modules['regraft'] = None")
    (tmp_path / "old/regraft-0.0.1.dist-info/METADATA").write_text("Name: regraft\nVersion: 0.0.1")
    (tmp_path / "open/bash").symlink_to(shutil.which("bash"))  # Ray starts its workers with it
    lacks = [
        ("bare", "PYTHONPATH", InputError, "regraft cannot be imported .* install"),
        ("old", "PYTHONPATH", InputError, r"regraft is 0\.0\.1\+\w+, not .* install"),
        ("open", "PATH", Fault, "bwrap is not installed.* Install the bubblewrap package"),
    ]
    workers = join()
    for size, (name, variable, kind, said) in enumerate(lacks, 1):
        # Each node is larger than the last, so its job fits on no other.
        head.add(name, memory_mb=size * 100, environment={variable: str(tmp_path / name)})
        with pytest.raises(kind) as refused:
            workers.run(BUBBLEWRAP, shell("true", memory_mb=size * 100))
        assert re.match(f"on node {name} .*{said}", str(refused.value))
        assert not isinstance(refused.value, Outage)
    for name, *_ in lacks:
        head.lose(name)
