"""Swaps in which the old body, the new body or the kernel is killed at a random instant.

`python -m tests.support.swaps 200` runs that many.
"""

import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from regraft.store.verify import verify
from tests.support.errands import (
    Agent,
    errand,
    harmless,
    kill,
    obedient,
    propose,
    sandboxed_pids,
    shell,
)
from tests.support.scripted import ScriptedModel

VICTIMS = ("old body", "new body", "kernel")
IN_A_CONVERSATION = 12


def live_bodies():
    """Returns the running bodies, except those of probes, which lack the owner's variables."""
    found = []
    for pid in sandboxed_pids("body"):
        with suppress(OSError):
            if b"LIVE=1" in Path(f"/proc/{pid}/environ").read_bytes():
                found.append(pid)
    return found


def kill_during_swap(victim, chance, over, spans, hits):
    """Kills the victim: half the time anywhere in the change, else between boot and commit."""

    def first(find):
        while not (found := find()) and not over.wait(0.005):
            pass
        return found

    kernel = first(lambda: sandboxed_pids("kernel"))
    began, old = time.monotonic(), live_bodies()
    targets = {"old body": old, "kernel": kernel}
    span = spans["gates"]
    if victim == "new body" or chance.random() < 0.5:
        targets["new body"] = first(lambda: [pid for pid in live_bodies() if pid not in old])
        spans["gates"] = time.monotonic() - began
        span = spans["gates"] / 3
    time.sleep(chance.uniform(0, span))
    hits.append(any(map(kill, targets[victim])))


def check(agent, number):
    entries = agent.entries()
    assert [entry["n"] for entry in entries] == list(range(len(entries)))
    writers = [name for name, _ in groupby(e["writer"] for e in entries if e["writer"] != "root")]
    assert len(writers) == len(set(writers)), "a body wrote after another had taken over"

    last = agent.model.requests[-1]["messages"]
    for entry in entries:
        if entry["kind"] in ("owner", "result"):
            assert any(entry["text"] in (m["content"] or "") for m in last), "a message was lost"
    calls = [f"{e['n']}.{at}" for e in entries for at in range(len(e.get("calls", ())))]
    assert [entry["call"] for entry in entries if entry["kind"] == "result"] == calls

    effects = Counter((agent.workspace / "effects").read_text().split())
    assert max(effects.values()) == 1, "an effect was repeated"
    for entry in entries:
        if entry["kind"] == "result" and entry["text"].startswith("effect-"):
            assert effects[entry["text"].strip()] == 1, entry
    assert effects[f"effect-{number}-0"] == 1


def survive(folder, count, seed):
    """Kills `count` processes in one conversation. Returns a count of how each kill ended."""
    chance, endings, spans = random.Random(seed), Counter(), {"gates": 1.0}
    (folder / "project").mkdir()
    with ScriptedModel(obedient) as model:
        agent = Agent(model, folder / "project")
        agent.configure('environment = {LIVE = "1"}')
        with agent.talking() as conversation:
            number = 0
            while (made := endings.total()) < count:
                number += 1
                victim, over, hits = VICTIMS[made % 3], threading.Event(), []
                first, *rest = (
                    shell(f"echo effect-{number}-{n} | tee -a effects; sleep 0.05")
                    for n in range(6)
                )
                change = [
                    harmless(number)[0],
                    propose(f"Mark {number}", wait=chance.random() < 0.6),
                ]
                killer = threading.Thread(
                    target=kill_during_swap, args=(victim, chance, over, spans, hits)
                )
                killer.start()
                try:
                    answer = conversation.ask(errand(first, *change, *rest))
                finally:
                    over.set()
                    killer.join()
                check(agent, number)
                swapped = f"Mark {number}" in agent.summaries()
                assert not (swapped and "was refused" in answer.text)
                if hits == [True]:
                    endings[victim, "swapped" if swapped else "not swapped"] += 1
                agent.clock.ahead += 3 * 86_400  # so that no limit on open groups is reached
        assert sandboxed_pids("body") == sandboxed_pids("kernel") == []
        with agent.history() as history:
            assert verify(history.store) == []
    return endings


if __name__ == "__main__":
    total, wanted = Counter(), int(sys.argv[1])
    while total.total() < wanted:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["REGRAFT_HOME"] = f"{scratch}/home"
            Path(scratch, "home").mkdir()
            total += survive(
                Path(scratch), min(IN_A_CONVERSATION, wanted - total.total()), total.total()
            )
        print(dict(sorted(total.items())), flush=True)
