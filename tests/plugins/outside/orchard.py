"""One plug-in of each kind. It imports only what regraft makes public."""

import subprocess
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from regraft import Feedback, InputError, plugins


class Chain:
    """Sends the input through each prompt file in turn, in order of name."""

    def run(self, files: dict[str, str], input: Any, env: plugins.Environment) -> str:
        text = str(input)
        for name in sorted(files):
            text = env.ask(text, system=files[name])
        return text


class Wins:
    """Passes a candidate that wins enough held-out cases, and loses none."""

    def __init__(self, at_least: int = 5) -> None:
        self.at_least = at_least

    def judge(self, pairs: Sequence[plugins.Pair]) -> Iterator[plugins.Gate]:
        moves = [sum(p.candidate) - sum(p.baseline) for p in pairs if p.lane == "held-out"]
        won, lost = sum(move > 0 for move in moves), sum(move < 0 for move in moves)
        yield plugins.Gate("wins", won >= self.at_least and not lost, f"won {won}, lost {lost}")


class Close:
    """Passes an output that is nearly the answer."""

    def __init__(self, at_least: float = 0.9) -> None:
        if not 0 < at_least <= 1:
            raise InputError("at_least must be above 0, and at most 1")
        self.at_least = at_least

    def grade(self, input: Any, expected: Any, output: Any) -> tuple[float, str]:
        alike = SequenceMatcher(None, str(expected), str(output)).ratio()
        return float(alike >= self.at_least), f"{alike:.0%} alike"


class Swap:
    """Replaces one text with another, as long as some case fails."""

    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old, new

    def propose(
        self, files: dict[str, str], feedback: Feedback, seed: int
    ) -> plugins.Proposal | None:
        found = {path: text for path, text in files.items() if self.old in text}
        if not found or not feedback.failures:
            return None
        edits = {path: text.replace(self.old, self.new) for path, text in found.items()}
        return plugins.Proposal(edits, f"Swaps {self.old} for {self.new}.")


class TomlCases:
    def read(self, path: Path) -> list[dict[str, Any]]:
        try:
            return list(tomllib.loads(path.read_text(encoding="utf-8-sig"))["case"])
        except (ValueError, KeyError) as error:
            raise InputError(f"write each case as a [[case]] table ({error})") from None


class Dialogue:
    """Lines of `user: ...` and `agent: ...`, under the line `# dialogue`."""

    def recognizes(self, path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(10) == b"# dialogue"

    def read(self, path: Path) -> Iterator[dict[str, Any]]:
        lines = (line.partition(": ") for line in path.read_text().splitlines()[1:])
        yield {"steps": [{"source": who, "message": text} for who, _, text in lines]}


class Jail:
    """Shows a job /usr and its own files. Too plain for real use: it limits only time."""

    def run(self, job: plugins.Job) -> plugins.Exit:
        if any(path.is_relative_to("/usr") for path in job.secret):
            raise RuntimeError("a secret under /usr cannot be hidden")
        with tempfile.TemporaryDirectory() as folder:
            for name, data in job.files.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                path.chmod(0o755 if name in job.executables else 0o644)
            words = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]
            for shown in ("/usr", "/bin", "/lib", "/lib64"):
                words += ["--ro-bind-try", shown, shown]
            words += ["--dev", "/dev", "--bind", folder, "/work", "--chdir", "/work", "--"]
            try:
                done = subprocess.run(
                    [*words, *job.command],
                    input=job.stdin,
                    capture_output=True,
                    timeout=job.timeout_seconds,
                )
            except subprocess.TimeoutExpired:
                return plugins.Exit(b"", failure="timed out")
        failure = f"exited with code {done.returncode}" if done.returncode else None
        return plugins.Exit(done.stdout, done.stderr, failure)
