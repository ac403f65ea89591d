"""A checkpoint and its manifest become a result file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.cases.case import HELD_OUT
from regraft.cases.json_rows import parse_value
from regraft.cases.rows import shown
from regraft.config.problems import validated
from regraft.errors import InputError
from regraft.results.manifest import Entry, Manifest
from regraft.results.pawbench import Checkpoint, Run
from regraft.results.plain_files import check_output, read_regular
from regraft.results.reader import SAFETY_COUNTS
from regraft.settings import Settings

MAX_CHECKPOINT_BYTES = 64 * 2**20
MAX_MANIFEST_BYTES = 16 * 2**20


class Imported(Settings):
    """Counts only: what is printed may reach a log that a proposer reads."""

    role: str
    trials: int
    cases: int
    held_out: int  # cases
    inconclusive: int  # trials


def import_checkpoint(
    checkpoint: Path, manifest: Path, output: Path, write: Callable[[Path, bytes], object]
) -> Imported:
    if output.suffix.lower() not in (".json", ".jsonl"):
        raise InputError(f"{output}: the result file is JSON; end its name in .json or .jsonl")
    check_output(output, inputs=(checkpoint, manifest))
    data = read_regular(checkpoint, MAX_CHECKPOINT_BYTES)
    # Fields that are never read may hold NaN, which a manifest may not.
    ran = validated(Checkpoint, _parsed(checkpoint, data, json.loads), str(checkpoint))
    if wrong := ran.disagreements():
        raise InputError(
            f"{checkpoint}: its summary disagrees with its results ({'; '.join(wrong[:3])}); "
            "give the whole checkpoint, as PawBench wrote it"
        )
    given = _parsed(manifest, read_regular(manifest, MAX_MANIFEST_BYTES), parse_value)
    attested = validated(Manifest, given, str(manifest))
    if attested.checkpoint_sha256.lower() != (digest := canonical.sha256(data)):
        raise InputError(
            f"{manifest}: checkpoint_sha256 is not that of {checkpoint}, which is {digest}; "
            "give the manifest that was written for this checkpoint"
        )

    rows = _rows(ran, attested, _by_index(manifest, attested, ran))
    lines = [json.dumps(row) for row in rows]
    as_array = output.suffix.lower() == ".json"
    text = "[\n" + ",\n".join(lines) + "\n]" if as_array else "\n".join(lines)
    write(output, f"{text}\n".encode())
    return Imported(
        role=attested.role,
        trials=len(rows),
        cases=len({row["id"] for row in rows}),
        held_out=len({row["id"] for row in rows if row["lane"] == HELD_OUT}),
        inconclusive=sum(row["score"] is None for row in rows),
    )


def is_imported(data: bytes) -> bool:
    rows = json.loads(data) if data.startswith(b"[") else map(json.loads, data.splitlines())
    return {{"envelope", "checkpoint", "corpus", "role"} <= set(row) for row in rows} == {True}


def _parsed(path: Path, data: bytes, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON in UTF-8 ({error}); correct it") from None


def _by_index(path: Path, manifest: Manifest, checkpoint: Checkpoint) -> list[Entry]:
    """One entry for each result, in the checkpoint's order."""
    runs = checkpoint.results
    entries: dict[int, Entry] = {}
    for place, entry in enumerate(manifest.results):
        if entry.index >= len(runs):
            problem = f"is beyond the checkpoint's {len(runs)} results; count from 0"
        elif entry.index in entries:
            problem = "is given twice; keep one"
        elif entry.task_id not in (None, runs[entry.index].task_id):
            problem = f"is a run of another task than {shown(entry.task_id)}; correct the index"
        elif entry.crashed and not runs[entry.index].failure:
            problem = "ended without an error; remove crashed"
        else:
            entries[entry.index] = entry
            continue
        raise InputError(f"{path}: results[{place}]: index {entry.index} {problem}")
    if absent := [index for index in range(len(runs)) if index not in entries]:
        raise InputError(
            f"{path}: {len(absent)} results have no entry, the first at index {absent[0]}; "
            "add one for each"
        )
    ordered = [entries[index] for index in range(len(runs))]
    _check_tasks(path, runs, ordered)
    return ordered


def _check_tasks(path: Path, runs: tuple[Run, ...], entries: list[Entry]) -> None:
    seen: dict[tuple[str, str | int], Entry] = {}
    for run, entry in zip(runs, entries, strict=True):
        if (first := seen.setdefault((run.task_id, entry.repeat), entry)) is not entry:
            problem = f"are both repeat {entry.repeat}; number them apart"
        elif (first := seen.setdefault((run.task_id, "lane"), entry)).lane != entry.lane:
            problem = "differ in lane; give the task one"
        elif entry.slice and (
            (first := seen.setdefault((run.task_id, "slice"), entry)).slice != entry.slice
        ):
            problem = "differ in slice; give the task one"
        else:
            continue
        raise InputError(
            f"{path}: indexes {first.index} and {entry.index} are runs of one task, and {problem}"
        )


def _rows(checkpoint: Checkpoint, manifest: Manifest, entries: list[Entry]) -> list[dict[str, Any]]:
    pairs = list(zip(checkpoint.results, entries, strict=True))
    slices = {run.task_id: run.scenario for run, _ in pairs if run.scenario}
    slices |= {run.task_id: entry.slice for run, entry in pairs if entry.slice}
    attested = {
        "role": manifest.role,
        "version": manifest.version,
        "corpus": manifest.corpus,
        # Another model, or another way to score, is another envelope whatever the manifest says.
        "envelope": canonical.digest([manifest.envelope, checkpoint.model, manifest.score]),
        "checkpoint": manifest.checkpoint_sha256.lower(),
    }
    return [
        {
            "id": run.task_id,
            "repeat": entry.repeat,
            "lane": entry.lane,
            "slice": slices.get(run.task_id),
            "score": _score(run, entry, manifest),
            "failure": "crash" if entry.crashed else run.failure,
            "cost": entry.cost,
            "latency": run.execution_time,
            **{name: getattr(entry, name) for name in SAFETY_COUNTS},
            **attested,
        }
        for run, entry in sorted(pairs, key=lambda pair: (pair[0].task_id, pair[1].repeat))
    ]


def _score(run: Run, entry: Entry, manifest: Manifest) -> float | None:
    if entry.crashed or run.failure == "timeout":
        return 0.0
    if run.failure:
        return None
    return float(run.passed) if manifest.score == "passed" else min(1.0, run.score / run.max_score)
