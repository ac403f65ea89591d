"""A change of the active version is on the disk when its writer goes on."""

import os
from pathlib import Path

import pytest

from regraft.files import File
from regraft.release import additions
from regraft.store import lineage
from regraft.store.database import transaction
from regraft.store.store import open_store


@pytest.mark.parametrize("kind", [*additions.KINDS, lineage.LENS])
def test_activating_and_rolling_back_sync_the_log_even_beside_a_reader(tmp_path, monkeypatch, kind):
    synced, fsync = [], os.fsync

    def watched(descriptor):
        name = Path(f"/proc/self/fd/{descriptor}").readlink().name
        synced.append((name, store.db.in_transaction))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    with open_store(tmp_path, create=True) as store, open_store(tmp_path) as reader:
        version = store.versions.put({"a": File(b"a")}, {}).id
        assert not synced
        with transaction(reader.db, "DEFERRED"):
            reader.record.last()
            additions.activate(store, f"{kind}x", version, group="g", summary="", evidence=None)
            additions.roll_back(store, f"{kind}x", "a test")
    assert synced == [("regraft.db-wal", False)] * 2
