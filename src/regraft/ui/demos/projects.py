"""Copies out a demo as an ordinary project, which the ordinary commands then work on."""

import csv
import json
import random
import shutil
from itertools import chain, count
from pathlib import Path
from typing import Literal

from regraft.cases.case import DEVELOPMENT, HELD_OUT

Demo = Literal["routing", "repair"]
HERE = Path(__file__).parent
AUDIT_FILE = "audit.csv"

# For each file: how many requests of each intent, and as many out of scope, go to each lane.
ROUTING = {"cases.csv": {DEVELOPMENT: 7, HELD_OUT: 7}, AUDIT_FILE: {HELD_OUT: 7}}


def unused_folder(demo: Demo) -> Path:
    """Returns a path for the demo, in the current folder, that does not exist yet."""
    first = f"regraft-demo-{demo}"
    names = chain([first], (f"{first}-{number}" for number in count(2)))
    return next(path for name in names if not (path := Path(name).absolute()).exists())


def lay_out(demo: Demo, folder: Path, seed: int) -> None:
    """Writes the demo's project into `folder`. The seed picks the routing demo's cases."""
    unwanted = shutil.ignore_patterns("requests.jsonl", "__pycache__")
    shutil.copytree(HERE / demo, folder, ignore=unwanted, copy_function=shutil.copyfile)
    if demo == "routing":
        _draw_requests(folder, seed)


def _draw_requests(folder: Path, seed: int) -> None:
    lines = (HERE / "routing" / "requests.jsonl").read_text(encoding="utf-8").splitlines()
    random.Random(seed).shuffle(lines)
    by_label: dict[str, list[dict[str, str]]] = {}
    for row in map(json.loads, lines):
        by_label.setdefault(row["label"], []).append(row)
    for name, lanes in ROUTING.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as handle:
            writer = csv.DictWriter(handle, ["id", "text", "label", "lane"])
            writer.writeheader()
            for lane, each in lanes.items():
                for _, rows in sorted(by_label.items()):
                    for _ in range(each):
                        writer.writerow(rows.pop() | {"lane": lane})
