"""An agent's trials, in words or as files."""

import json
import textwrap
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from regraft.engine.release.replays import StoredReplay
from regraft.engine.release.writing import Writer
from regraft.engine.trials import replay_feedback
from regraft.errors import InputError
from regraft.store.versions import short
from regraft.ui.cli import output
from regraft.wording import counted

ROLES = {"baseline": "Baseline", "candidate": "Candidate", "evaluated": "Evaluated version"}


def show(
    trials: Iterable[StoredReplay], export: Path | None, files: Writer, *, as_json: bool
) -> None:
    if export and export.is_file():
        raise InputError(f"--export {export} is a file; name a folder")
    rows = []
    for trial in trials:
        done, detail = trial.output, trial.output.detail or {}
        assert done.replay
        told = replay_feedback.feedback(done, done.failure or detail["check"])
        row = {"case": trial.case, "version": trial.version, "role": trial.role}
        rows.append(row | {"answer": done.value, "told": told} | asdict(done.replay))
        if export:
            export.mkdir(parents=True, exist_ok=True)
            text = json.dumps(detail["trajectory"])
            files.write(export / f"trial-{trial.number}.json", text.encode())
        elif not as_json:
            output.heading(f"{ROLES[trial.role]} {short(trial.version)} on {trial.case}")
            output.say(textwrap.indent(f"{told}\nIt answered: {done.value[:500]}".strip(), "  "))
    if as_json:
        output.emit_json({"replays": rows})
    else:
        output.say(
            f"\n{counted(len(rows), 'replay')} on development cases"
            + (f", in {export}." if export else ".")
        )
