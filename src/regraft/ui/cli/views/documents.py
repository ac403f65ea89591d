"""What `ingest` drew from a folder, and what it did not."""

from dataclasses import asdict

from regraft.targets.config.setup import Setup
from regraft.targets.mining.documents import IngestResult
from regraft.ui.cli import output
from regraft.ui.cli.output import heading, say
from regraft.ui.cli.views import mining
from regraft.wording import counted


def emit(setup: Setup, done: IngestResult) -> None:
    output.emit_json(
        {
            "file": str(setup.mined),
            "cases": done.added,
            "conflicts": _conflicts(setup, done),
            "files": [asdict(one) for one in done.drafted.dispositions],
            "spend": done.spend.shown(),
        }
    )


def show(setup: Setup, done: IngestResult) -> None:
    if files := [tuple(asdict(one).values()) for one in done.drafted.dispositions]:
        output.table(("file", "", ""), files)
    else:
        say("The folder holds no file.")
    for conflict in _conflicts(setup, done):
        heading(f"In conflict, so not added: {conflict[0]['input']}")
        for side in conflict:
            say(f"  {side['source']}: {side['expected']}", "yellow")
    new = counted(len(done.added), "new case")
    heading(f"{new} in {output.near(setup.mined)}; {done.spend.describe()}")
    output.show_next(mining.next_step(setup))


def _conflicts(setup: Setup, done: IngestResult) -> list[list[dict[str, object]]]:
    def side(input: str, expected: object, source: str) -> dict[str, object]:
        return {"input": input, "expected": expected, "source": source}

    among_new = [
        [side(claim.input, claim.expected, claim.source) for claim in conflict.claims]
        for conflict in done.drafted.conflicts
    ]
    return among_new + [
        [side(r["input"], r["expected"], r["source"]), side(r["input"], kept, setup.mined.name)]
        for r, kept in done.contradicting
    ]
