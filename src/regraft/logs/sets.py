"""Reads AWorld's trajectory sets: files that pick tasks from the logs beside them."""

import json
import os
from pathlib import Path

from regraft import canonical
from regraft.errors import InputError
from regraft.logs.lines import as_name, as_record

SCHEMA = "aworld.self_evolve.trajectory_set.v1"
ROLES = ("baseline", "operator_added")  # the others are AWorld's own records of its runs
MAX_BYTES = 2**20


def members(path: Path) -> dict[Path, set[str]] | None:
    """Returns the ids of the tasks that a set picks from each log, or None if it is no set."""
    try:
        if path.suffix.lower() != ".json" or not path.is_file() or path.stat().st_size > MAX_BYTES:
            return None
        if SCHEMA.encode() not in (data := path.read_bytes()):
            return None
        document = as_record(json.loads(data))
    except OSError:  # the reader of logs reports that
        return None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}); correct it") from None
    if document.get("schema_version") != SCHEMA:
        return None
    if not (isinstance(listed := document.get("members"), list) and listed):
        raise InputError(f"{path}: the set has no members; list them")
    picked: dict[Path, set[str]] = {}
    for at, member in enumerate(map(as_record, listed)):
        where = f"{path}: members[{at}]"
        task, name = as_name(member.get("task_id")), member.get("trajectory_path")
        if not (task and isinstance(name, str) and "\0" not in name):
            raise InputError(f"{where} needs task_id and trajectory_path; add them")
        if member.get("role") not in ROLES:
            raise InputError(f"{where} must have the role {' or '.join(ROLES)}; correct it")
        # A set may come from anyone, and what it names goes to a model.
        log = Path(os.path.realpath(path.parent / canonical.encodable(name)))
        if not log.is_relative_to(path.parent.resolve()):
            raise InputError(f"{where} names a log outside the set's folder; copy it in")
        picked.setdefault(log, set()).add(task)
    return picked
