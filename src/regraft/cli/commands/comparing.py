"""Commands on results that another runner produced. They need no store and no model."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from regraft.cli.options import Flag, Json


def compare(
    baseline: Annotated[Path, Parameter(help="CSV, .xlsx or JSON, with columns id and score.")],
    candidate: Annotated[Path, Parameter(help="Results on the same cases.")],
    *,
    benchmark: Annotated[Flag, Parameter(help="Also report the benchmark policy's gates.")] = False,
    cohorts: Annotated[Flag, Parameter(help="Also group the candidate's failures.")] = False,
    json: Json = False,
) -> None:
    """Say whether one result file is better than another, beyond chance."""
    from regraft.cli import comparison, output
    from regraft.gates.benchmark import Benchmark, judge
    from regraft.results.cohorts import cohorts as group
    from regraft.results.compare import compare
    from regraft.results.pairing import match_files

    match = match_files(baseline, candidate)
    compared = compare(match)
    verdict = judge(Benchmark(), match.results) if benchmark else None
    groups = group(match) if cohorts else None
    if json:
        output.emit_json(comparison.as_json(compared, verdict, groups))
    else:
        comparison.show(compared, verdict, groups)


def import_(
    checkpoint: Annotated[Path, Parameter(help="The JSON file that PawBench wrote.")],
    *,
    manifest: Annotated[Path, Parameter(help="What its runner attests; see docs/compare.md.")],
    output: Annotated[Path, Parameter(help="The result file to write: .json or .jsonl.")],
    json: Json = False,
) -> None:
    """Turn a PawBench checkpoint and its manifest into a result file."""
    from regraft.cli.output import emit_json, say
    from regraft.results.importing import import_checkpoint

    done = import_checkpoint(checkpoint, manifest, output)
    if json:
        emit_json({"output": str(output), **done.model_dump()})
    else:
        say(
            f"Wrote {output}: {done.trials:,} {done.role} trials ({done.inconclusive:,} "
            f"inconclusive) on {done.cases:,} cases ({done.held_out:,} held-out)."
        )
