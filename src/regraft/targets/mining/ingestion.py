"""`ingest`: reads a folder or some files, each in the way that fits it, and adds the cases."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from regraft import canonical
from regraft.cases import reader
from regraft.cases.reader import TO_CHECK, CaseFormat
from regraft.engine import plan
from regraft.errors import InputError
from regraft.progress import Progress
from regraft.store import target_events
from regraft.store.ledger import Spend
from regraft.store.store import open_store
from regraft.targets.config import toml_form
from regraft.targets.config.setup import Setup
from regraft.targets.mining import (
    documents,
    manifest,
    mined_file,
    passages,
    qualification,
    ratings,
    strict_source,
    tables,
)
from regraft.targets.mining.manifest import Manifest
from regraft.targets.mining.passages import FileOutcome
from regraft.targets.mining.ratings import Found, Rating, Side
from regraft.targets.prompt import binding
from regraft.targets.prompt.target import PromptTarget

ALLOW = "allow that with --allow-source-access"
NEEDS_A_JUDGE = 'no answer was preferred, so only a judge could grade it (kind = "judge")'


@dataclass(frozen=True)
class Asked:
    """The arguments of `ingest`."""

    paths: Sequence[Path]
    manifest: Path | None = None
    objective: str = ""
    may_send: bool = False  # documents to a model
    approve: bool = False


@dataclass
class Ingested:
    """The result of `ingest`."""

    files: list[FileOutcome]
    added: list[dict[str, Any]] = field(default_factory=list)
    conflicts: list[list[Side]] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # cases, by reason
    approved: int = 0
    hidden: list[str] = field(default_factory=list)  # the files that hold answers or ratings
    used_model: bool = False
    spend: Spend = field(default_factory=Spend)


def ingest(setup: Setup, asked: Asked, progress: Progress) -> Ingested:
    """Adds the cases that the files give to the mined file, and records what was read."""
    mined_file.check_appendable(setup.mined)
    root, files, left_out = passages.find(asked.paths, setup.own_paths)
    path = asked.manifest or manifest.find(root)
    chosen = manifest.read(path, progress) if path else Manifest()
    done, is_named = Ingested(left_out), not asked.paths[0].is_dir()
    for name, file in list(files.items()):
        if file.name in manifest.NAMES or (path and file.samefile(path)):
            done.files.append(FileOutcome(name, "a manifest"))
        elif not (is_named or chosen.selects(name)):
            done.files.append(FileOutcome(name, "not in the manifest"))
        else:
            continue
        del files[name]
    digests = _digests(files)
    approver = "ingest --approve" if asked.approve else None
    if any(map(strict_source.is_part, files.values())):
        found, done.hidden = strict_source.read(files), list(files)
        done.files += [FileOutcome(name, "canonical source") for name in files]
        # Naming the file is the operator's act. A file in a folder may be anyone's.
        approver = "naming a canonical source" if is_named else approver
    else:
        found = _read(setup, files, chosen, asked, done, progress)
    rows = _usable(setup, found, done)
    if rows or done.hidden:  # first, so that no case counts while its file is in view
        private = [_from_store(setup, files[name]) for name in done.hidden]
        kept = {"files": digests, "cases": rows, "private": private}
        with open_store(setup.store, create=True) as store, store.transaction():
            store.record.append(
                target_events.INGESTED,
                str(root),
                manifest=chosen.model_dump(mode="json", exclude_defaults=True),
                objective=asked.objective,
                blobs={name: store.blobs.put_json(value) for name, value in kept.items()},
            )
    done.added = mined_file.add(setup.mined, rows)
    if approver:
        own = set(map(canonical.digest, rows))
        waiting = [row for row in mined_file.waiting(setup) if reader.digest(row) in own]
        mined_file.decide(setup, waiting, [], approver)
        done.approved = len(waiting)
    done.files.sort(key=lambda one: one.file)
    return done


def _from_store(setup: Setup, path: Path) -> str:
    """Returns the file's path from the store, so that the project may move, as a URL spells it."""
    return quote(os.fsencode(os.path.relpath(path.resolve(), setup.store.resolve())))


def _digests(files: Mapping[str, Path]) -> dict[str, str]:
    found = {}
    for name, path in files.items():
        try:
            with path.open("rb") as file:
                found[name] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:  # its reader reports that
            continue
    return found


def _read(
    setup: Setup,
    files: Mapping[str, Path],
    chosen: Manifest,
    asked: Asked,
    done: Ingested,
    progress: Progress,
) -> Found:
    """Reads the plain tables, and has a model read the other files."""
    tabled, facts = tables.read(files, chosen, _variables(setup)), Found()
    rated: list[Rating] = tabled.ratings
    taken = {one.file for one in tabled.outcomes}
    texts, unread = passages.split({n: path for n, path in files.items() if n not in taken})
    unknown = tabled.unknown
    unread = [
        FileOutcome(one.file, "not read", unknown[one.file]) if one.file in unknown else one
        for one in unread
    ]
    done.files += [*tabled.outcomes, *unread]
    if not any(texts.values()):
        done.files += [FileOutcome(name, "nothing found") for name in texts]
    elif not asked.may_send:
        if not taken:
            hint = next((f". {name} needs none: {why}" for name, why in unknown.items()), "")
            raise InputError(f"this sends the documents to a model; {ALLOW}{hint}")
        why = f"a model must read it; {ALLOW}"
        done.files += [FileOutcome(name, "not read", unknown.get(name, why)) for name in texts]
    else:
        if asked.approve:
            qualification.require(setup)
        subject = ", ".join(map(str, asked.paths))
        with documents.drafting_session(setup, subject, progress) as (_, gateway, account):
            assert setup.model
            drafted = documents.draft_cases(texts, gateway, setup.model, progress, asked.objective)
            done.spend, done.used_model = account.spent(), True
        done.files += drafted.dispositions
        rated += drafted.ratings
        conflicts = [
            [Side(input=c.input, expected=c.expected, source=c.source) for c in conflict.claims]
            for conflict in drafted.conflicts
        ]
        facts = Found(drafted.rows, conflicts)
    quoting = {one.digest for one in rated}
    done.hidden = [one.file for one in tabled.outcomes if one.kind != "not read"]
    done.hidden += [name for name, own in texts.items() if own and own[0].digest in quoting]
    found = ratings.reconcile(rated)
    done.left_out += Counter({"no answer was good or bad, and no reason was given": found.unguided})
    return Found([*found.rows, *facts.rows], [*found.conflicts, *facts.conflicts])


def _variables(setup: Setup) -> tuple[str, ...]:
    """Returns the names that a case must fill in the project's prompt."""
    if not isinstance(setup.target, PromptTarget):
        return ()
    try:
        tree, spelling = setup.source.read(setup.private), setup.form.target.template
        return binding.bind(setup.target, tree, None, CaseFormat(), spelling).target.variables
    except InputError:  # which a run reports
        return ()


def _usable(setup: Setup, found: Found, done: Ingested) -> list[dict[str, Any]]:
    """Returns the rows that a run could use beside the project's cases, and notes the others."""
    grader, own = toml_form.grader_of(setup), _own_inputs(setup)
    known = {row.cells.get("id"): row.cells for row in mined_file.read(setup.mined)}

    def side(row: dict[str, Any], source: str) -> Side:
        said = [row.get("expected"), row[TO_CHECK]] if TO_CHECK in row else row.get("expected")
        return Side(input=row.get("input"), expected=said, source=source)

    for conflict in found.conflicts:
        # Added before anyone disagreed, so the user may want to decline it now.
        if earlier := known.get(ratings.case_id(conflict[0]["input"])):
            conflict.append(side(earlier, f"{setup.mined.name}, case {earlier['id']}"))
    done.conflicts, usable = found.conflicts, []
    for row in found.rows:
        earlier = known.setdefault(row["id"], row)
        if canonical.digest(row["input"]) in own:
            done.left_out["the case file has the same input"] += 1
        elif side(earlier, "") != side(row, ""):
            where = f"{setup.mined.name}, case {row['id']}"
            done.conflicts.append([side(row, row["source"]), side(earlier, where)])
        elif "expected" not in row and plan.needs_answers(grader) and not _checks(grader, row):
            done.left_out[NEEDS_A_JUDGE] += 1
        else:
            usable.append(row)
    return usable


def _checks(grader: plan.Grader, row: dict[str, Any]) -> bool:
    return TO_CHECK in row and toml_form.judges_statements(grader)


def _own_inputs(setup: Setup) -> set[str]:
    """Returns the keys of the case file's cases. A run refuses one input with two answers."""
    if not setup.case_file:
        return set()
    try:
        own = reader.read_cases(
            setup.case_file, setup.form.cases, need_expected=False, want_expected=True
        )
    except InputError:  # which a run reports
        return set()
    return {case.key for case in own.cases}
