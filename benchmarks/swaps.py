"""How long a change to the body's loop takes to go live, and for how long the conversation waits.

python -m benchmarks.swaps

All is seen from the model's side. The baseline is an ordinary step in the same conversation.
"""

import os
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.support.errands import Agent, call, errand, harmless, obedient, propose
from tests.support.scripted import Answer, ScriptedModel, Use

CHANGES = 15
IDLE = call("read", path="note")


def measure(agent, conversation, number, *, wait):
    """Seconds from the proposal to the new body's first request, and the gaps between requests."""
    arrivals, live = [], []

    def model(request):
        arrivals.append(time.perf_counter())
        if "You are now version" in request["messages"][-1]["content"]:
            live.append(len(arrivals) - 1)
        if live or len(arrivals) <= 4:
            return obedient(request)
        time.sleep(0.2)  # the model thinks, and the old body works on
        arrivals.append(time.perf_counter())
        return Answer(calls=[Use("read", {"path": f"note-{len(arrivals)}"})])

    agent.model.script = model
    conversation.ask(errand(IDLE, IDLE, harmless(number)[0], propose(wait=wait)))
    agent.clock.ahead += 3 * 86_400
    gaps = [later - earlier for earlier, later in pairwise(arrivals)]
    return arrivals[live[0]] - arrivals[3], gaps[live[0] - 1], gaps[1]


def main():
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(obedient) as model:
        os.environ["REGRAFT_HOME"] = scratch + "/home"
        for name in ("home", "project"):
            Path(scratch, name).mkdir()
        Path(scratch, "project", "note").write_text("A note.")
        agent = Agent(model, Path(scratch, "project"))
        with agent.talking() as conversation:
            waiting = [measure(agent, conversation, n, wait=True) for n in range(CHANGES)]
        with agent.talking() as conversation:
            working = [measure(agent, conversation, -1 - n, wait=False) for n in range(CHANGES)]
    step = median(row[2] for row in waiting + working)
    print("| Seconds | Median | Most | Median, in ordinary steps |\n|---|---|---|---|")
    for title, values in {
        "An ordinary step": [row[2] for row in waiting + working],
        "Proposal to live, the first time": [waiting[0][0]],
        "Proposal to live, when the body waits": [row[0] for row in waiting],
        "Proposal to live, when it works on": [row[0] for row in working],
        "The step that hands over the conversation": [row[1] for row in working],
    }.items():
        middle = median(values)
        print(f"| {title} | {middle:.3f} | {max(values):.3f} | {middle / step:.1f} |")


if __name__ == "__main__":
    main()
