"""The catalogue of events agrees with real stores, and with the code that writes and reads them."""

import ast
import dataclasses
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

import pytest

import regraft
from regraft.agent.notes.notebook import Notebook
from regraft.engine.campaign import Stop
from regraft.engine.release.audit import Audit
from regraft.engine.search.search import SearchResult
from regraft.gates import sentinel
from regraft.gates.betting import Design
from regraft.gates.comparison import Gate, Verdict
from regraft.gates.schedule import ErrorBudget
from regraft.store import agent_events, events, exposure, target_events
from regraft.store.events import Event, EventKind
from regraft.store.store import open_store

HERE, SOURCE = Path(__file__).parent, Path(regraft.__file__).parent
CATALOGUE = (events, agent_events, target_events)
KINDS = [one for module in CATALOGUE for one in vars(module).values() if isinstance(one, EventKind)]
FIELDS = {field for kind in KINDS for field in kind.body.__annotations__}


def fits(value, hint):
    """Whether a JSON value has that type. Pydantic takes `TypedDict`s only from Python 3.12."""
    origin, args = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        hints = get_type_hints(hint)
        return (
            isinstance(value, dict)
            and hint.__required_keys__ <= value.keys() <= hints.keys()
            and all(fits(value[name], hints[name]) for name in value)
        )
    if origin is UnionType:
        return any(fits(value, one) for one in args)
    if origin is Literal:
        return value in args
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(fits(one, args[1]) for one in value.values())
    if origin in (list, Sequence):
        return isinstance(value, list) and all(fits(one, args[0]) for one in value)
    if origin is tuple:
        return isinstance(value, list) and len(value) == len(args) and all(map(fits, value, args))
    return hint is Any or type(value) is hint or (hint is float and type(value) is int)


def is_declared(name, body):
    event = Event(0, "", name, "", body)
    return [fits(body, kind.body) for kind in KINDS if kind.matches(event)] == [True]


@pytest.mark.parametrize(
    "path",
    sorted([*HERE.glob("kept/*.tar.xz"), *HERE.glob("formats/*.sql")]),
    ids=lambda path: path.name,
)
def test_every_event_of_an_earlier_release_is_as_declared(path, tmp_path):
    if path.suffix == ".sql":
        with closing(sqlite3.connect(tmp_path / "regraft.db")) as db:
            db.executescript(path.read_text())
    else:
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="data")
    (database,) = tmp_path.rglob("regraft.db")
    with closing(sqlite3.connect(database)) as db:
        rows = db.execute("SELECT kind, body FROM record").fetchall()
    assert rows
    assert [(kind, body) for kind, body in rows if not is_declared(kind, json.loads(body))] == []


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("unheard_of", {}),
        ("installed", {}),
        ("installed", {"started": "1"}),
        ("installed", {"started": 1, "more": 1}),
        ("trimmed", {"runs": [1], "versions": []}),
        ("refine_mode", {"mode": "on"}),
    ],
)
def test_that_check_finds_an_undeclared_event(name, body):
    assert not is_declared(name, body)


def test_kinds_that_share_a_name_are_distinguished_by_a_field():
    count = Counter(KINDS)
    assert [kind for kind in KINDS if count[kind] > 1 and not kind.known_by] == []


def test_a_search_and_a_conversation_can_both_be_opened_in_one_store(tmp_path):
    cases, conversation = events.CASES_OPENED, agent_events.CONVERSATION_OPENED
    with open_store(tmp_path, create=True) as store:
        store.record.append(conversation, "abcd", time=0, workspace=str(tmp_path), model="m")
        store.record.append(cases, "run-1", keys=["a"])
        assert exposure.opened(store) == {"a"}
        assert Notebook(store, tmp_path).conversations() == {"abcd"}
        assert store.record.last(conversation).subject == "abcd"
        assert len(list(store.record.events(cases, conversation))) == 2


@pytest.mark.parametrize(
    ("stored", "body"),
    [
        (Audit, events.Audited),
        (SearchResult, events.Chosen),
        (Design, events.StoredDesign),
        (ErrorBudget, events.StoredBudget),
        (Gate, events.StoredGate),
        (Stop, events.CampaignStopped),
        (Verdict, events.StoredVerdict),
        (sentinel.Turn, agent_events.TurnEnded),
    ],
)
def test_an_object_that_is_stored_whole_has_the_declared_fields(stored, body):
    """Mypy cannot see through `asdict` or `model_dump`."""
    if dataclasses.is_dataclass(stored):
        names = {field.name for field in dataclasses.fields(stored)}
    else:
        names = stored.model_fields.keys()
    assert names == body.__annotations__.keys()


def undeclared_names(code):
    """The kinds and fields that the catalogue lacks, in the places where mypy accepts any name."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Call(ast.Name("EventKind") | ast.Attribute(attr="EventKind"), [name, *_]):
                yield ast.unparse(name)
            case ast.Compare(ast.Attribute(ast.Name("event"), "kind"), _, [ast.Constant(kind)]):
                if kind not in KINDS:
                    yield kind
            case ast.Call(ast.Attribute(ast.Attribute(attr="body"), "get"), [field, *_]) | (
                ast.Compare(field, [ast.In() | ast.NotIn()], [ast.Attribute(attr="body")])
            ):
                if isinstance(field, ast.Constant) and field.value not in FIELDS:
                    yield field.value


def test_the_source_names_no_kind_or_field_that_the_catalogue_lacks():
    paths = set(SOURCE.rglob("*.py")) - {Path(module.__file__) for module in CATALOGUE}
    texts = (text for path in paths if "regraft.store" in (text := path.read_text()))
    assert [name for text in texts for name in undeclared_names(text)] == []


@pytest.mark.parametrize(
    "code",
    [
        'EventKind("new", Body)',
        'event.kind == "snapshots"',
        'event.body.get("withdraw")',
        '"withdraw" not in event.body',
    ],
)
def test_that_scan_finds_an_undeclared_name(code):
    assert list(undeclared_names(code))


@pytest.mark.slow
def test_mypy_refuses_each_misuse_of_an_event(tmp_path):
    right = [
        "from regraft.store import events",
        "from regraft.store.record import Record",
        "def use(record: Record) -> None:",
        '    record.append(events.INSTALLED, "v", started=1).body["started"] + 1',
    ]
    wrong = [
        '    record.append("installed", "v", started=1)',
        '    record.append(events.INSTALLED, "v")',
        '    record.append(events.INSTALLED, "v", started=1, more=1)',
        '    record.append(events.INSTALLED, "v", started="1")',
        '    record.last("installed")',
        '    next(record.events(events.INSTALLED)).body["started"] + "1"',
        '    next(record.events(events.CHOSEN)).body["finalists"]',
        '    next(record.events(events.INSTALLED, events.CANARY)).body["started"]',
        '    next(record.events()).body["started"]',
    ]
    (tmp_path / "use.py").write_text("\n".join([*right, *wrong]))
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(SOURCE.parent), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    refused = {int(line.split(":")[1]) for line in checked.stdout.splitlines() if "error:" in line}
    assert refused == {len(right) + n + 1 for n in range(len(wrong))}, checked.stdout
