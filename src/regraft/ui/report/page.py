"""Gathers a report from the store, and writes it as one HTML file."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from regraft import quoting
from regraft.engine.release.writing import Writer
from regraft.engine.run import Run
from regraft.errors import InputError
from regraft.gates import statistics
from regraft.paths import below
from regraft.store import events, exposure, unmetered
from regraft.store.database import transaction
from regraft.store.lineage import MAIN
from regraft.store.record import now
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.ui.report import answer, candidates, changes, charts, pairs, runs
from regraft.ui.report.pairs import growth, paired_trials
from regraft.ui.report.runs import RunSummary
from regraft.wording import counted, figure, safe


@dataclass(frozen=True)
class WrittenReport:
    """What a written report is about."""

    run: RunSummary | None
    unsealed: int  # how many sealed cases it reveals


def is_report(data: bytes) -> bool:
    """Returns whether a file is a report that regraft wrote."""
    return data.startswith(b"<!doctype html>") and b"<b>regraft</b>" in data


def write(
    store: Store, folder: Path, output: Path, named: str | None, files: Writer, *, unseal: bool
) -> WrittenReport:
    """Writes the report on the run or version `named`, or else on the newest run.

    `folder` is the store's path as the user typed it, for the commands that the report shows. With
    `unseal` it shows sealed cases, which are then never held out again.
    """
    is_page = output.suffix.lower() in (".html", ".htm")
    if not is_page and below(output, store.path) is not None:
        raise InputError(f"{output} is inside the store; give --output a name that ends in .html")
    files.check(output)
    with transaction(store.db, "DEFERRED"):  # one snapshot, even during a live run
        all_runs = runs.summaries(store)
        run = runs.choose(store, all_runs, named)
        parts = _store_variables(store, all_runs, run, folder) | (
            _run_variables(store, run, folder, unseal) if run else {}
        )
        page = _templates(folder).get_template("report.html").render(parts)
    keys = parts.get("exposed", [])
    before_writing = (
        partial(_record_unsealing, store, run, keys, output) if unseal else lambda: None
    )
    files.write(output, page.encode(), private=bool(keys), before=before_writing)
    return WrittenReport(run, len(keys))


def _record_unsealing(store: Store, run: RunSummary | None, keys: list[str], output: Path) -> None:
    """Records that sealed cases are being shown, and retires them.

    This comes before any byte is written, so that a kill cannot leave cases shown but still held
    out.
    """
    with store.transaction():
        subject = run.id if run else ""
        store.record.append(
            events.UNSEALED, subject, cases=len(keys), output=str(output.absolute())
        )
        exposure.retire(store, keys, "a report showed it")
    store.flush()


def _store_variables(
    store: Store, all_runs: list[RunSummary], run: RunSummary | None, folder: Path
) -> dict[str, Any]:
    """Returns the template variables that every report has."""
    alike = [one for one in all_runs if run and one.target == run.target][::-1]
    judged = [(one.id, one.estimate) for one in alike if one.estimate][: charts.MAX_RUNS]
    return {
        "made": now(),
        "run": run,
        "runs": all_runs,
        "answer": answer.headline(run),
        "undo": answer.undo_advice(store, run, folder),
        "history": changes.history(store, all_runs),
        "over_runs": charts.effects(judged) if len(judged) > 1 else None,
        "total": unmetered.of_runs(store, store.spend()),
        "total_trials": store.trials.count(),
        "diff_of": partial(changes.diff, store, most=changes.SHORT_DIFF),
    }


def _run_variables(store: Store, summary: RunSummary, folder: Path, unseal: bool) -> dict[str, Any]:
    """Returns the template variables that describe one run."""
    run, verdict, estimate = Run.load(store, summary.id), summary.verdict, summary.estimate
    trials = paired_trials(store, run, summary)
    grown = estimate and growth(store, trials, estimate)
    chosen = store.record.last(events.CHOSEN, subject=run.id)
    finished = store.record.last(events.RUN_FINISHED, subject=run.id)
    outcome = store.blobs.get_json(finished.body["blobs"]["outcome"]) if finished else {}
    curve = pairs.over_time(store, summary)
    grids = [] if run.plan.is_one_problem else pairs.grids(store, trials, unseal=unseal)
    family = candidates.family(store, run, summary)
    trade_off = family and candidates.trade_off(store, run, family)
    canary = store.record.last(events.CANARY, subject=run.id)
    return {
        "plan": run.plan,
        "accept": answer.acceptance(store, run, summary, folder),
        "is_noisy": trials.is_noisy,
        "family": family,
        "trade_off": trade_off and charts.trade_off(trade_off),
        "won_and_lost": pairs.won_and_lost(grids),
        "campaign": runs.campaign_of(store, summary),
        "trials": store.trials.count(run.id),
        "promoted_later": bool(canary and finished and canary.seq > finished.seq),
        "is_partly_metered": isinstance(summary.spend, unmetered.PartlyMetered),
        "in_own_units": pairs.in_own_units(trials, verdict.remeasured if verdict else None),
        "choice": chosen and chosen.body,
        "cautions": [*outcome.get("warnings", ()), *filter(None, [summary.disclosed])],
        "audits": runs.audits(store, summary),
        "effect": estimate and charts.effects([("", estimate)]),
        "lanes": charts.lanes(verdict.lanes) if verdict and verdict.lanes else None,
        "growth": grown,
        "narrowing": grown and charts.narrowing(grown),
        "odds": charts.odds(grown) if grown and grown.odds else None,
        "checklist": answer.checklist(store, summary, sum(grid.counts["worse"] for grid in grids)),
        "diff": changes.diff(store, summary.baseline, summary.candidate, changes.LONG_DIFF),
        "grids": grids,
        "exposed": [key for lane in grids for key in lane.exposed],
        "spending": curve and charts.spend(curve),
        "per_use": pairs.per_use(store, summary, trials),
    }


def _templates(folder: Path) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("regraft.ui.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    templates.filters |= {"short": short, "counted": counted, "figure": figure}
    templates.filters |= {"points": statistics.points, "gain": statistics.gain}
    templates.globals |= {"MAIN": MAIN, "STATES": answer.STATES, "MEANINGS": answer.MEANINGS}
    templates.globals |= {"CHANGES": pairs.CHANGES, "MOST_ENTRIES": changes.MOST_ENTRIES}
    templates.globals["UNITS"] = pairs.UNITS
    templates.globals["STORE"] = quoting.quote(str(folder))
    return templates


def _as_text(value: object) -> object:
    """Makes control and direction characters visible, which HTML escaping does not do."""
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value
