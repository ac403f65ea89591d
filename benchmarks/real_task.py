"""One real job for either optimizer: the demo's routing prompt, on a small local model.

python benchmarks/real_task.py regraft|gepa --proposer NAME --base-url URL [--seed 0]

The proposer is any Chat Completions server. What the optimizer recommends is then scored on
requests that it never had.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from regraft.models import providers
from regraft.models.messages import Message, Request
from regraft.models.profile import ModelProfile
from regraft.progress import Progress
from regraft.ui.demos.projects import HERE

CASES, TRIALS, PROPOSALS, UNSEEN = 30, 150, 15, 140
START = (HERE / "routing" / "prompt.md").read_text()
CONFIG = """objective = "Reply to each request with the name of its intent, or oos if none fits."
[target]
prompt = "prompt.md"
[target.model]
name = "{target.name}"
temperature = 0
max_output_tokens = {target.max_output_tokens}
[cases]
file = "cases.csv"
[grader]
kind = "exact"
ignore_case = true
[model]
name = "{proposer.name}"
base_url = "{proposer.base_url}"
[search]
max_candidates = {proposals}
[budget]
trials = {trials}
"""


def ask(provider, *messages):
    return provider.complete(Request(tuple(Message(*one) for one in messages))).text


def is_right(reply, label):
    return reply.strip().lower() == label


def with_regraft(cases, target, proposer):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "prompt.md").write_text(START)
        with (folder / "cases.csv").open("w", newline="") as handle:
            csv.writer(handle).writerows([("text", "label"), *cases])
        terms = {"proposals": PROPOSALS, "trials": TRIALS}
        (folder / "regraft.toml").write_text(
            CONFIG.format(target=target, proposer=proposer, **terms)
        )

        def regraft(*words):
            command = [sys.executable, "-m", "regraft", *words, "--json"]
            return json.loads(subprocess.check_output(command, cwd=folder))

        result = regraft("evolve", "--allow-source-access")
        print(json.dumps({key: result[key] for key in ("reason", "recommended", "trials")}))
        if advice := result["recommended"]:
            regraft("promote", advice["version"], "--accept", "likely", "--install", ".")
        return (folder / "prompt.md").read_text()


def with_gepa(cases, target, proposer):
    """Its own adapter and request, with half the cases to train on and half to validate."""
    import gepa
    from gepa.adapters.default_adapter.default_adapter import EvaluationResult

    def evaluator(case, reply):
        right = is_right(reply, case["answer"])
        said = f"The reply is {'right' if right else 'wrong'}; it must be exactly {case['answer']}."
        return EvaluationResult(float(right), said, None)

    def reflect(text):
        asked.append(text)
        return ask(writer, ("user", text))

    rows = [{"input": text, "answer": label, "additional_context": {}} for text, label in cases]
    asked = []
    with (
        closing(providers.connect(target, Progress())) as model,
        closing(providers.connect(proposer, Progress())) as writer,
    ):
        result = gepa.optimize(
            seed_candidate={"prompt": START},
            trainset=rows[: CASES // 2],
            valset=rows[CASES // 2 :],
            task_lm=lambda said: ask(model, *((m["role"], m["content"]) for m in said)),
            evaluator=evaluator,
            reflection_lm=reflect,
            max_metric_calls=TRIALS,
            stop_callbacks=[lambda state: len(asked) >= PROPOSALS],
        )
    print(json.dumps({"trials": result.total_metric_calls, "proposals": len(asked)}))
    return result.best_candidate["prompt"]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("optimizer", choices=["regraft", "gepa"])
    parser.add_argument("--proposer", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--target", default="embedded:1.7b")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    lines = (HERE / "routing" / "requests.jsonl").read_text().splitlines()
    random.Random(options.seed).shuffle(lines)
    rows = [(row["text"], row["label"]) for row in map(json.loads, lines)]
    target = ModelProfile(name=options.target, temperature=0, max_output_tokens=12)
    proposer = ModelProfile(name=options.proposer, base_url=options.base_url)
    optimize = with_regraft if options.optimizer == "regraft" else with_gepa
    final = optimize(rows[:CASES], target, proposer)
    print(final)
    with closing(providers.connect(target, Progress())) as model:
        for title, prompt in (("Before", START), ("After", final)):
            right = sum(
                is_right(ask(model, ("system", prompt), ("user", text)), label)
                for text, label in rows[CASES : CASES + UNSEEN]
            )
            print(f"{title}: {right} of {UNSEEN} unseen requests", flush=True)


if __name__ == "__main__":
    main()
