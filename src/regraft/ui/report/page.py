"""Gathers a report from the store, and writes it as one HTML file."""

import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from regraft.engine.release.writing import Writer
from regraft.engine.run import Run
from regraft.errors import InputError
from regraft.gates import statistics
from regraft.store import events, exposure
from regraft.store.database import transaction
from regraft.store.lineage import MAIN
from regraft.store.record import now
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.ui.report import answer, changes, charts, pairs, runs
from regraft.ui.report.pairs import growth, measured
from regraft.ui.report.runs import Summary
from regraft.wording import counted, figure, safe


@dataclass(frozen=True)
class Written:
    run: Summary | None
    unsealed: int  # cases of sealed lanes that the file tells of


def is_report(data: bytes) -> bool:
    return data.startswith(b"<!doctype html>") and b"<b>regraft</b>" in data


def write(
    store: Store, folder: Path, output: Path, named: str | None, files: Writer, *, unseal: bool
) -> Written:
    """`folder` is the store as it was typed, for the commands that the report gives."""
    is_page = output.suffix.lower() in (".html", ".htm")
    if not is_page and output.resolve().is_relative_to(store.path.resolve()):
        raise InputError(f"{output} is inside the store; give --output a name that ends in .html")
    files.check(output)
    with transaction(store.db, "DEFERRED"):  # one instant, even beside a live run
        every = runs.summaries(store)
        run = runs.choose(store, every, named)
        parts = _of_store(store, every, run, folder) | (_of_run(store, run, unseal) if run else {})
        page = _templates(folder).get_template("report.html").render(parts)
    keys = parts.get("exposed", [])
    asking = partial(_record_asking, store, run, keys, output) if unseal else lambda: None
    files.write(output, page.encode(), private=bool(keys), before=asking)
    return Written(run, len(keys))


def _record_asking(store: Store, run: Summary | None, keys: list[str], output: Path) -> None:
    """Before any byte is written, so that no kill leaves cases shown but still held out."""
    with store.transaction():
        subject = run.id if run else ""
        store.record.append(
            events.UNSEALED, subject, cases=len(keys), output=str(output.absolute())
        )
        exposure.retire(store, keys, "a report showed it")
    store.flush()


def _of_store(
    store: Store, every: list[Summary], run: Summary | None, folder: Path
) -> dict[str, Any]:
    alike = [one for one in every if run and one.target == run.target][::-1]
    judged = [(one.id, one.estimate) for one in alike if one.estimate][: charts.MOST_RUNS]
    return {
        "made": now(),
        "run": run,
        "runs": every,
        "answer": answer.answer(run),
        "undo": answer.advice(store, run, folder),
        "history": changes.history(store, every),
        "over_runs": charts.effects(judged) if len(judged) > 1 else None,
        "total": store.spend(),
        "diff_of": partial(changes.diff, store, most=changes.SHORT_DIFF),
    }


def _of_run(store: Store, summary: Summary, unseal: bool) -> dict[str, Any]:
    run, verdict, estimate = Run.load(store, summary.id), summary.verdict, summary.estimate
    trials = measured(store, run, summary)
    grown = estimate and growth(store, trials, estimate)
    chosen = store.record.last(events.CHOSEN, subject=run.id)
    finished = store.record.last(events.RUN_FINISHED, subject=run.id)
    outcome = store.blobs.get_json(finished.body["blobs"]["outcome"]) if finished else {}
    curve = pairs.over_time(store, summary)
    grids = pairs.grids(store, trials, unseal=unseal)
    return {
        "plan": run.plan,
        "choice": chosen and chosen.body,
        "cautions": [*outcome.get("warnings", ()), *filter(None, [summary.disclosed])],
        "audits": runs.audits(store, summary),
        "effect": estimate and charts.effects([("", estimate)]),
        "lanes": charts.lanes(verdict.lanes) if verdict and verdict.lanes else None,
        "growth": grown,
        "narrowing": grown and charts.narrowing(grown),
        "odds": charts.odds(grown) if grown and grown.odds else None,
        "checklist": answer.checklist(store, summary),
        "diff": changes.diff(store, summary.baseline, summary.candidate, changes.LONG_DIFF),
        "proposals": changes.proposals(store, run.id),
        "grids": grids,
        "exposed": [key for lane in grids for key in lane.exposed],
        "spending": curve and charts.spend(curve),
        "per_trial": pairs.per_trial(trials.pairs),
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
    templates.globals["STORE"] = shlex.quote(str(folder))
    return templates


def _as_text(value: object) -> object:
    """Escaping keeps text from being markup. This keeps it from hiding or reordering itself."""
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value
