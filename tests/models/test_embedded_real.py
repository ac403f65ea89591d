"""The embedded provider with real weights."""

import os
import select
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import pytest

from regraft.errors import Fault
from regraft.models.messages import Message, Request, TooLong
from regraft.models.profile import ModelProfile
from regraft.models.providers import connect
from regraft.progress import Progress
from tests.support.sessions import ask, gateway_in, serving

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900)]


def start(name="embedded:135m", temperature=0, progress=None):
    profile = ModelProfile(name=name, max_output_tokens=40, temperature=temperature)
    return closing(connect(profile, progress or Progress()))


def asking(text, **options):
    return Request((Message("user", text),), **options)


def server_of(parent):
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    (server,) = (p for p in children if "serve.py" in Path(f"/proc/{p}/cmdline").read_text())
    return int(server)


@pytest.fixture
def model():
    with start() as provider:
        yield provider


def test_first_use_downloads_and_converts_with_progress(tmp_path, monkeypatch, capfd):
    class Recorded(Progress):
        def stage(self, title, total=None):
            stages.append({"title": title, "total": total, "done": 0})

        def advance(self, steps=1):
            stages[-1]["done"] += steps

    stages = []
    monkeypatch.setenv("REGRAFT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    with start(progress=Recorded()) as provider:
        assert "Paris" in provider.complete(asking("What is the capital of France?")).text
    *_, download, conversion, _ = stages
    assert "model.safetensors" in download["title"]
    assert download["done"] == download["total"] > 200
    assert conversion["done"] == conversion["total"] > 200
    assert capfd.readouterr() == ("", "")


def test_a_prefilled_reply_comes_back_once_and_whole(model):
    reply = model.complete(asking("Write a Python function add(a, b).", prefill="```python\n"))
    assert reply.text.startswith("```python\ndef add(a, b):")
    # A beginning that the model would not have chosen shows that it really continues ours.
    reply = model.complete(asking("Count upwards.", prefill="41, 42, 43,"))
    assert reply.text.startswith("41, 42, 43, 44")


def test_a_shared_prefix_is_read_once(model):
    prefix = "The sky is blue today. " * 50
    model.complete(asking(prefix + "What colour is the sky?"))
    usage = model.complete(asking(prefix + "Is it raining?")).usage
    assert usage.input_tokens - usage.cache_read_tokens < 20


def test_a_seed_repeats_a_sample():
    def story(seed):
        with start(temperature=1) as provider:
            return provider.complete(asking("Tell me a story.", seed=seed)).text

    assert story(2**40) == story(2**40) != story(1)


def test_a_request_beyond_the_context(model):
    with pytest.raises(TooLong, match="8192"):
        model.complete(asking("word " * 9000))


def test_the_server_wants_its_key(model):
    url = model._server.url + "/chat/completions"
    assert httpx2.post(url, json={"messages": []}, trust_env=False).status_code == 401


def test_close_stops_the_server(model):
    server = server_of(os.getpid())
    model.close()
    assert not Path(f"/proc/{server}").exists()


def test_a_dead_server_is_a_fault_with_its_log(model):
    os.kill(server_of(os.getpid()), signal.SIGKILL)
    with pytest.raises(Fault, match=r"(?s)status -9.*log ends:\n.+"):
        model.complete(asking("Hello"))


def test_the_server_dies_with_a_killed_parent():
    program = """
from regraft.models import profile, providers
from regraft.progress import Progress
model = providers.connect(profile.ModelProfile(name="embedded:135m"), Progress())
print("ready", flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        assert parent.stdout.readline() == b"ready\n"
        server = os.pidfd_open(server_of(parent.pid))
        parent.kill()
    ended, _, _ = select.select([server], [], [], 60)
    os.close(server)
    assert ended


def test_an_agent_reaches_it_through_the_gateway_for_free(tmp_path):
    profile = ModelProfile(name="embedded:135m", max_output_tokens=8)
    with gateway_in(tmp_path) as (gateway, _), serving(gateway, profile) as (session, http):
        whole = ask(http, text="Tell me a long story.", temperature=0).json()
        ask(http, text="Tell me a long story.", temperature=0, stream=True)
    said = [step for step in session.report.trajectory.steps if step.role == "agent"]
    assert said[0].text == whole["choices"][0]["message"]["content"]
    assert [(bool(step.text), step.output_tokens) for step in said] == [(True, 8)] * 2
    assert (session.report.model_usd, session.report.stopped_by) == (0, None)
