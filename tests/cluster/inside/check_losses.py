"""Workers, nodes and at last the head are lost under running jobs."""

import json
import os
import signal

import pytest

from regraft.errors import Fault, Outage
from regraft.sandbox.cluster import client
from tests.cluster.nodes import ADDRESS, BUBBLEWRAP, SLEEP, shell, sleepers
from tests.cluster.project import evolving, launched_toml
from tests.support.command import FAULTY, FIXED, answer, edited_copy, wait_until


def next_sleeper(besides=None):
    wait_until(lambda: set(sleepers()) - {besides})
    (node,) = set(sleepers()) - {besides}
    return node


def test_a_trial_that_is_lost_twice_stops_the_run_and_has_no_score(nodes, on_cluster, tmp_path):
    config, node = launched_toml(tmp_path), None
    alone = on_cluster | {"REGRAFT_WORKERS": "1"}
    with evolving(config, edited_copy(tmp_path, SLEEP), alone) as controller:
        for _ in range(2):
            node = next_sleeper(besides=node)
            (worker,) = nodes.workers(node)
            os.kill(worker, signal.SIGKILL)
        said = json.loads(controller.communicate()[0])["error"]
    assert controller.returncode == 2
    assert "lost twice" in said
    assert all(f"node {name}" in said for name in nodes.alive)
    wait_until(lambda: not sleepers())


def test_a_run_outlives_a_killed_node(nodes, on_cluster, tmp_path):
    doomed = nodes.alive[0]
    # Both versions hang there, since Ray may send all of one version's trials to the other node.
    hang = f'if [ "$NODE" = {doomed} ]; then {SLEEP}; fi\n'
    candidate, config = edited_copy(tmp_path, hang + FIXED), launched_toml(tmp_path / "spread")
    (config.parent / "worker/double.sh").write_text(hang + FAULTY)
    with evolving(config, candidate, on_cluster) as controller:
        nodes.lose(next_sleeper())
        spread = json.loads(controller.communicate()[0])
    here = on_cluster | {"REGRAFT_CLUSTER": ""}
    local = answer("evolve", launched_toml(tmp_path / "local"), "--candidate", candidate, env=here)
    assert spread["outcome"] == "awaiting_approval"
    assert (spread["gates"], spread["trials"]) == (local["gates"], local["trials"])


def test_a_job_moves_off_a_silent_node_and_fails_with_the_last(nodes, join, threads):
    job = threads.submit(join().run, BUBBLEWRAP, shell(SLEEP, timeout_seconds=600))
    silent = next_sleeper()
    nodes.lose(silent, signal.SIGSTOP)
    last = next_sleeper(besides=silent)
    nodes.lose(silent)
    nodes.lose(last)
    with pytest.raises(Fault, match=f"lost twice, on node {silent} .* and on node {last}") as lost:
        job.result()
    assert not isinstance(lost.value, Outage)


def test_a_job_does_not_wait_for_a_node_that_is_gone(head, join, threads):
    head.add("only")
    job = threads.submit(join().run, BUBBLEWRAP, shell(SLEEP, timeout_seconds=600))
    head.lose(next_sleeper())
    with pytest.raises(Fault, match="no node is left that can hold a job"):
        job.result()


def test_the_loss_of_the_head_ends_the_jobs(head, join, threads, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 5)
    head.add("orphan")
    job = threads.submit(join().run, BUBBLEWRAP, shell(SLEEP, timeout_seconds=600))
    next_sleeper()
    head.lose("head")
    with pytest.raises(Fault, match=f"Ray cluster at {ADDRESS}"):
        job.result()
    wait_until(lambda: not sleepers())
