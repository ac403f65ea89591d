"""One file under review, and the numbered parts of it that a model is shown."""

import json
from dataclasses import dataclass
from functools import cached_property

from regraft import canonical
from regraft.redaction import Redactor

MAX_BYTES = 2**20


class Unreadable(Exception):
    """Why a file cannot be reviewed."""


@dataclass(frozen=True)
class Code:
    path: str
    text: str

    @staticmethod
    def of(path: str, data: bytes) -> "Code":
        if len(data) > MAX_BYTES:
            raise Unreadable("too large: over 1 MiB")
        if b"\0" in data:
            raise Unreadable("binary, or text in UTF-16")
        return Code(path, data.decode("utf-8-sig", errors="replace"))

    @cached_property
    def lines(self) -> list[str]:
        """As editors and git count them: only a line feed ends one, and a last one adds none."""
        lines = self.text.removesuffix("\n").split("\n") if self.text else []
        return [line.removesuffix("\r") for line in lines]

    @property
    def whole(self) -> range:
        return range(1, len(self.lines) + 1)

    @property
    def fingerprint(self) -> str:
        """Of the code, however it is spaced or its lines end."""
        return canonical.sha256("".join(self.text.split()).encode())

    def masked(self, redactor: Redactor) -> "Code":
        # Ended, since a last line that is masked whole would else be no line.
        ended = "".join(f"{line}\n" for line in self.lines)
        return Code(self.path, redactor.text(ended, keep_lines=True))

    def around(self, line: int, characters: int) -> range:
        """That line, and as many on both sides as fit."""
        first = last = line
        characters -= len(self.lines[line - 1])
        while first > 1 or last < len(self.lines):
            up = first > 1 and (line - first <= last - line or last == len(self.lines))
            characters -= len(self.lines[first - 2 if up else last]) + len("9999 | \n")
            if characters < 0:
                break
            first, last = first - up, last + (not up)
        return range(first, last + 1)

    def listing(self, part: range) -> str:
        which = "" if part == self.whole else f", lines {part[0]} to {part[-1]}"
        numbered = "\n".join(f"{number} | {self.lines[number - 1]}" for number in part)
        return f"File {json.dumps(self.path, ensure_ascii=False)}{which}:\n{numbered}"
