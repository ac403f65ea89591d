"""`Releases` alone changes the active version, and each change is on the disk before it acts."""

import ast
import os
from contextlib import nullcontext
from pathlib import Path

import pytest

import regraft
from regraft.errors import InputError
from regraft.files import File
from regraft.store import events, lineage
from regraft.store.database import transaction
from regraft.store.lineage import ADDITIONS, LENS, MAIN, SELF
from regraft.store.releases import Releases
from regraft.store.store import open_store

EVENTS = ("adopted", "promoted", "rolling_back", "rolled_back")
TARGETS = [MAIN, SELF, *(f"{kind}x" for kind in (*ADDITIONS, LENS))]
SOURCE = Path(regraft.__file__).parent


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path, create=True) as opened:
        yield opened


def version(store, text):
    return store.versions.put({"a": File(text.encode())}, {}).id


def promoted(store, target, text="new"):
    releases = Releases(store)
    if target in (MAIN, SELF) and not lineage.active(store.record, target):
        releases.adopt(target, version(store, "first"), run="first", rooted=True)
    return releases.activate(target, version(store, text), run=text, evidence="measured")


def writes_a_release(code):
    """Whether code appends one of the events by name, or goes around the check in `append`."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Attribute(attr="append_unchecked"):
                return True
            case ast.Call(
                ast.Attribute(attr="append"),
                [ast.Constant(str(kind)) | ast.Attribute(attr=kind) | ast.Name(kind), _, *_],
            ):
                if kind.lower() in EVENTS:
                    return True
            case ast.Constant(str(text)) if "into record" in text.lower():
                return True
    return False


def test_no_other_module_writes_a_release():
    writers = [path for path in SOURCE.rglob("*.py") if writes_a_release(path.read_text())]
    assert sorted(writers) == [SOURCE / "store/record.py", SOURCE / "store/releases.py"]


@pytest.mark.parametrize(
    "code",
    [
        'store.record.append("promoted", target, active=version)',
        "history.record.append(events.ROLLING_BACK, group)",
        "record.append(ADOPTED, target, active=version)",
        "record.append_unchecked(kind, target, {})",
        'db.execute("INSERT INTO record VALUES (?)", row)',
    ],
)
def test_that_scan_finds_another_writer(code):
    assert writes_a_release(code)


@pytest.mark.parametrize("kind", EVENTS)
def test_the_record_refuses_a_release_from_anyone_else(store, kind):
    with pytest.raises(ValueError, match="only Releases"):
        store.record.append(kind, MAIN, active="a")
    assert store.record.last() is None


@pytest.mark.parametrize("enclosed", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_each_call_syncs_the_log_after_its_commit_and_before_its_follow_up(
    store, monkeypatch, target, enclosed
):
    steps, fsync, releases = [], os.fsync, Releases(store)
    promoted(store, target, "old")
    new = version(store, "new")

    def watched(descriptor):
        name = Path(f"/proc/self/fd/{descriptor}").readlink().name
        steps.append((name, store.db.in_transaction))
        fsync(descriptor)

    def follow_up(change):
        steps.append((change.retired, store.db.in_transaction))
        return True

    def steps_of(call):
        steps.clear()
        with store.transaction() if enclosed else nullcontext():
            call()
        return steps

    monkeypatch.setattr(os, "fsync", watched)
    synced = ("regraft.db-wal", False)
    # Beside a reader, a checkpoint alone would sync nothing.
    with open_store(store.path) as reader, transaction(reader.db, "DEFERRED"):
        reader.record.last()
        assert steps_of(lambda: releases.activate(target, new, run="r", evidence=None)) == [synced]
        rolled = steps_of(lambda: releases.roll_back(target, "a test", follow_up=follow_up))
        assert rolled == [synced, (new, False)]
        if target != MAIN:
            gone = lineage.retired(store.record, [target])
            assert steps_of(lambda: releases.restore(gone)) == [synced]
            assert lineage.active(store.record, target) == new


def test_a_transaction_that_fails_rolls_nothing_back_and_runs_no_follow_up(store):
    change, followed = promoted(store, MAIN), []
    with pytest.raises(KeyError), store.transaction():
        Releases(store).roll_back(MAIN, "a test", follow_up=followed.append)
        raise KeyError
    store.record.append(events.AUDIT_STARTED, change.version)
    assert (lineage.last_change(store.record), followed) == (change, [])


def test_a_project_cannot_be_rolled_back_without_its_follow_up_or_come_back_untested(store):
    releases, change = Releases(store), promoted(store, MAIN)
    with pytest.raises(TypeError, match="follow-up"):
        releases.roll_back(MAIN, "a test")
    assert lineage.last_change(store.record) == change
    rollbacks = releases.roll_back(MAIN, "a test", follow_up=bool)
    with pytest.raises(InputError, match="promote it again"):
        releases.restore(rollbacks)


def test_an_interrupted_follow_up_is_finished_only_while_it_has_work(store):
    def killed(_):
        raise KeyboardInterrupt

    releases, old, new = Releases(store), promoted(store, MAIN, "old"), promoted(store, MAIN)
    with pytest.raises(KeyboardInterrupt):
        releases.roll_back(MAIN, "a test", follow_up=killed)
    assert releases.finish_rollback(MAIN, killed, old.version) is None
    assert releases.finish_rollback(MAIN, lambda _: True).retired == new.version
    assert releases.finish_rollback(MAIN, lambda _: False) is None
    assert lineage.active(store.record) == old.version


@pytest.mark.parametrize(
    ("target", "activation", "rollback"),
    [
        (MAIN, "", ""),
        ("tool:x", "", "summary rollback"),
        (SELF, "time blobs free_mb", "summary rollback blobs"),
    ],
)
def test_each_kind_stores_the_fields_that_it_always_has(store, target, activation, rollback):
    promoted(store, target)
    Releases(store).roll_back(target, "a test", follow_up=bool)
    came, went = store.record.events("promoted", "rolled_back")
    assert came.body.keys() == {"active", "run", "evidence", *activation.split()}
    assert went.body.keys() == {"active", "retired", "reason", *rollback.split()}
    assert bool(store.record.last("rolling_back")) == bool(rollback)
