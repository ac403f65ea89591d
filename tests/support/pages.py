"""Helpers that fill a store with runs, write its HTML report, and read that report."""

import html
import re

import regraft
from tests.support.command import answer

HOSTILE = '</pre><img src=x onerror="document.title=1"><script>alert(1)</script>{{ 7*7 }}\u202e'


def cases(held_out=40, text=""):
    """Returns cases in all lanes. Each sealed one has `SEALED` in its id, input and answer."""
    opened = [regraft.Case(f"open-{n}{text}", [n, text], text, "development") for n in range(10)]
    lanes = ["held-out"] * held_out + ["negative-control"] * 3
    return opened + [
        regraft.Case(f"SEALED-{n}", [n % 10, f"SEALED input {n}"], "SEALED answer", lane)
        for n, lane in enumerate(lanes)
    ]


STRICT = {"keep_solved": True}  # so that a verdict runs every case


def step(store, before, after, *, held_out=40, text="", **options):
    """Does one run. A version is a number, and solves the cases whose own number is below it."""

    def evaluate(files, case):
        solved = case.input[0] < int(files["limit.txt"].split()[0])
        return solved, f"feedback on {case.id}"

    return regraft.evolve(
        {"limit.txt": f"{before}\n{text}"},
        cases(held_out, text),
        evaluate,
        lambda *_: {"limit.txt": f"{after}\n{text}{text}"},
        **{"max_candidates": 1, "store": store, "objective": text, "policy": STRICT} | options,
    )


def rules(store, count=48, proposals=8, **options):
    """Does one run with merges. Proposal N adds rule N, which solves the cases of remainder N.

    Rule 2 also loses the cases of remainder 11, and the fifth proposal is nothing.
    """
    numbers = iter(range(1, 1000))

    def evaluate(text, case):
        kind = case["n"] % 12
        return f"rule {kind}\n" in text or (kind >= 9 and not (kind == 11 and "rule 2\n" in text))

    def propose(text, _):
        return None if (number := next(numbers)) == 5 else f"{text}rule {number}\n"

    return regraft.evolve(
        text="Be right.\n",
        cases=[{"n": n} for n in range(count)],
        **{"evaluate": evaluate, "propose": propose, "max_candidates": proposals} | options,
        store=store,
    )


def tree_in(page):
    """Returns the family tree's rows: (name, score, cases, gain) by version."""
    rows = {}
    for row in re.findall('<summary class="row">(.*?)</summary>', page, re.S):
        name, version = re.search("<b>(.*?)</b> <code.*?>(.*?)</code>", row).groups()
        rows[version] = (name, *re.findall("<span[^>]*>([^<]*)</span>", row)[-3:])
    return rows


def report(store, *words):
    """Writes the store's report, and returns its HTML."""
    output = store.parent / "report.html"
    written = answer("report", *words, "--store", store, "--output", output)
    assert written["output"] == str(output)
    return output.read_text()


def text_of(page):
    body = page.partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def commands_in(page):
    blocks = re.findall('<pre class="command">(.*?)</pre>', page, re.S)
    return [line for block in blocks for line in html.unescape(block).split("\n")]
