"""A timer for the service. It lies outside the project, and so it can carry consent."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from regraft import canonical, home
from regraft.errors import InputError

SERVICE = """\
[Unit]
Description=regraft repair

[Service]
Type=oneshot
ExecStart=/bin/sh -c "{script}"
"""
TIMER = """\
[Unit]
Description=regraft repair, {every}

[Timer]
OnCalendar={every}
RandomizedDelaySec=5min
Persistent=true

[Install]
WantedBy=timers.target
"""


@dataclass(frozen=True)
class Timer:
    service: Path
    timer: Path
    keys: Path  # a shell file for keys, which the units never hold
    enable: str
    cron: str


def write(config: Path, flags: list[str], every: str) -> Timer:
    """One pair of units for each config, so that writing it again replaces the consent."""
    keys = home.home().absolute() / "repair.env"
    kept = {"PATH": os.environ.get("PATH", os.defpath), "REGRAFT_HOME": str(keys.parent)}
    command = [sys.executable, "-P", "-m", "regraft", "repair", "run", f"--config={config}", *flags]
    script = "; ".join(
        [
            "set -a",
            *(f"{name}={shlex.quote(value)}" for name, value in kept.items()),
            f"[ ! -f {shlex.quote(str(keys))} ] || . {shlex.quote(str(keys))}",
            f"exec {shlex.join(command)}",
        ]
    )
    for word in (*kept.values(), *command):
        if not word.isprintable() or "\\" in word:
            raise InputError(
                f"a timer cannot hold {word!r}; use a path with no backslash or control character"
            )
    folder = home.expanded(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "systemd" / "user"
    name = f"regraft-repair-{canonical.sha256(os.fsencode(config))[:8]}"
    service, timer = folder / f"{name}.service", folder / f"{name}.timer"
    folder.mkdir(parents=True, exist_ok=True)
    quoted = script.replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    service.write_text(SERVICE.format(script=quoted), encoding="utf-8")
    timer.write_text(TIMER.format(every=every), encoding="utf-8")
    enable = f"systemctl --user daemon-reload && systemctl --user enable --now {timer.name}"
    return Timer(service, timer, keys, enable, f"@{every} " + script.replace("%", "\\%"))
