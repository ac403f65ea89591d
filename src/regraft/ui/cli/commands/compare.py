"""Commands on results that another runner produced. They need no store and no model."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from regraft.errors import InputError
from regraft.ui.cli.options import Flag, Force, Json

CHECK_FAILED = 4


def compare(
    baseline: Annotated[Path, Parameter(help="CSV, .xlsx or JSON, with columns id and score.")],
    candidate: Annotated[
        Path | None, Parameter(help="Results on the same cases. --cohorts can do without.")
    ] = None,
    *,
    benchmark: Annotated[Flag, Parameter(help="Also report the benchmark policy's gates.")] = False,
    cohorts: Annotated[Flag, Parameter(help="Also group the candidate's failures.")] = False,
    markdown: Annotated[Flag, Parameter(help="Print a summary for a pull request.")] = False,
    fail_on: Annotated[
        tuple[Literal["worse", "not-better", "left-out", "gates"], ...],
        Parameter(negative="", show_default=False, help="Exit with 4 if so. May be repeated."),
    ] = (),
    json: Json = False,
) -> int:
    """Say whether one result file is better than another, beyond chance."""
    from regraft.engine.results.compare import check, compare
    from regraft.engine.results.compare import cohorts as group
    from regraft.engine.results.pairing import judge, match_files
    from regraft.gates.benchmark import Benchmark
    from regraft.ui.cli import output
    from regraft.ui.cli.views import comparison

    if candidate is None:
        if not cohorts or benchmark or markdown or fail_on:
            raise InputError("name the candidate's result file too; only --cohorts reads just one")
        groups = group(match_files(baseline, baseline))
        if json:
            output.emit_json({"cohorts": [one.model_dump() for one in groups]})
        else:
            comparison.show_cohorts(groups)
        return 0
    match = match_files(baseline, candidate)
    compared = compare(match)
    verdict = judge(Benchmark(), match) if benchmark or "gates" in fail_on else None
    checked = check(compared, verdict, fail_on) if fail_on else None
    found = (compared, verdict, group(match) if cohorts else None, checked)
    summary = {"markdown": comparison.markdown(*found)} if markdown else {}
    if json:
        output.emit_json(comparison.as_json(*found) | summary)
    elif markdown:
        output.emit_text(summary["markdown"])
    else:
        comparison.show(*found)
    return CHECK_FAILED if checked and not checked.passed else 0


def import_(
    checkpoint: Annotated[Path, Parameter(help="The JSON file that PawBench wrote.")],
    *,
    manifest: Annotated[Path, Parameter(help="What its runner attests; see docs/compare.md.")],
    output: Annotated[Path, Parameter(help="The result file to write: .json or .jsonl.")],
    force: Force = False,
    json: Json = False,
) -> None:
    """Turn a PawBench checkpoint and its manifest into a result file."""
    from regraft.engine.results.importing import import_checkpoint, is_imported
    from regraft.ui.cli.output import emit_json, say
    from regraft.ui.cli.views.copies import writer

    with writer("import", is_imported, force=force, json=json) as files:
        done = import_checkpoint(checkpoint, manifest, output, partial(files.write, private=True))
    if json:
        emit_json({"output": str(output), **done.model_dump()})
    else:
        say(
            f"Wrote {output}: {done.trials:,} {done.role} trials ({done.inconclusive:,} "
            f"inconclusive) on {done.cases:,} cases ({done.held_out:,} held-out)."
        )
