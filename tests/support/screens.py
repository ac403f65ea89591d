"""The real `regraft chat` on a real terminal, whose screen is read through an emulator."""

import os
import pty
import re
import select
import subprocess
import termios
import threading
from contextlib import suppress

import pyte

from tests.support.command import COMMAND, wait_until

ESC, ENTER, TAB, UP, DOWN = "\x1b", "\r", "\t", "\x1b[A", "\x1b[B"
PAGE_UP, PAGE_DOWN, BACKSPACE = "\x1b[5~", "\x1b[6~", "\x7f"
READY = "A message, or / for commands"
LEFT = b"\x1b[?1049l"  # the screen that was there before is back
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>]\d*u")


def ctrl(letter):
    return chr(ord(letter) - ord("a") + 1)


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


class Screen:
    def __init__(self, folder, *flags, env=None):
        self.keyboard, self.terminal = pty.openpty()
        termios.tcsetwinsize(self.terminal, (24, 80))
        self.modes = termios.tcgetattr(self.terminal)
        self.raw, self._cells = b"", pyte.Screen(80, 24)
        self._lock, self._closed = threading.Lock(), threading.Event()
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")
        }
        self.supervisor = subprocess.Popen(
            ["setsid", "--ctty", *COMMAND, "chat", *flags],
            cwd=folder,
            env=inherited | {"TERM": "xterm-256color"} | (env or {}),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.terminal),
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    @property
    def rows(self):
        with self._lock:
            return [row.rstrip() for row in self._cells.display]

    @property
    def text(self):
        return "\n".join(self.rows)

    @property
    def colours(self):
        with self._lock:
            cells = [cell for row in self._cells.buffer.values() for cell in row.values()]
        return {colour for cell in cells for colour in (cell.fg, cell.bg)} - {"default"}

    def type(self, *keys):
        data = "".join(keys).encode(errors="surrogateescape")
        while data:
            data = data[os.write(self.keyboard, data) :]

    def enter(self, text):
        self.type(paste(text) if len(text) > 60 else text, ENTER)

    def click(self, text):
        y, row = next((y, row) for y, row in enumerate(self.rows, 1) if text in row)
        place = f"\x1b[<0;{row.index(text) + 1};{y}"
        self.type(f"{place}M{place}m")

    def until(self, holds):
        try:
            wait_until(lambda: holds(self.text))
        except AssertionError:
            raise AssertionError(f"it never came to that. The screen:\n{self.text}") from None

    def shows(self, *texts):
        self.until(lambda shown: all(text in shown for text in texts))

    def lacks(self, text):
        self.until(lambda shown: text not in shown)

    def resize(self, columns, rows):
        with self._lock:
            self._cells.resize(rows, columns)
        termios.tcsetwinsize(self.terminal, (rows, columns))

    def ending(self, code):
        """Waits for the exit, and returns what was printed after the terminal was restored."""
        assert self.supervisor.wait(60) == code, self.text
        os.write(self.terminal, b"\0")
        wait_until(lambda: self.raw.endswith(b"\0"))
        assert termios.tcgetattr(self.terminal) == self.modes
        assert b"Traceback" not in self.raw, self.text
        return self.raw.rpartition(LEFT)[2].decode()

    def hang_up(self):
        if not self._closed.is_set():
            self._closed.set()
            self._reader.join()
            os.close(self.keyboard)
            os.close(self.terminal)

    def close(self):
        self.supervisor.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.supervisor.wait(20)
        self.supervisor.kill()
        self.supervisor.wait()
        self.hang_up()

    def _read(self):
        stream = pyte.ByteStream(self._cells)
        while not self._closed.is_set():
            if select.select([self.keyboard], [], [], 0.02)[0]:
                data = os.read(self.keyboard, 65536)
                with self._lock:
                    stream.feed(_UNKNOWN_TO_PYTE.sub(b"", data))
                    self.raw += data
