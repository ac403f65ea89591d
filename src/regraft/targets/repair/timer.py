"""Writes a systemd timer, and a cron line, that run the repair service.

The files are outside the project, so they may carry the owner's consent.
"""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from regraft import canonical, home
from regraft.engine.release.writing import Writer
from regraft.errors import InputError

SERVICE = """\
[Unit]
Description=regraft repair

[Service]
Type=oneshot
ExecStart=/bin/sh "{script}"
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
    """The files that were written, and the lines that turn the timer on."""

    script: Path
    service: Path
    timer: Path
    keys: Path  # a shell file for keys, which the units never hold
    enable: str  # the command that enables the systemd timer
    cron: str  # a crontab line, to use instead


def write(config: Path, flags: list[str], every: str, files: Writer) -> Timer:
    """Writes the script and the systemd units.

    Systemd and cron both run the one script, so writing it again replaces the consent for both.
    """
    name = f"regraft-repair-{canonical.sha256(os.fsencode(config))[:8]}"
    keys = home.home().absolute() / "repair.env"
    script = keys.with_name(f"{name}.sh")
    if not str(script).isprintable() or "\\" in str(script):
        raise InputError(
            f"a timer cannot hold {str(script)!r}; set REGRAFT_HOME to a path with no backslash or"
            " control character"
        )
    kept = {"PATH": os.environ.get("PATH", os.defpath), "REGRAFT_HOME": str(keys.parent)}
    kept |= {name: os.environ[name] for name in ("GH_REPO", "GH_CONFIG_DIR") if name in os.environ}
    command = [sys.executable, "-P", "-m", "regraft", "repair", "run", f"--config={config}", *flags]
    lines = [
        "set -a",
        *(f"{variable}={shlex.quote(value)}" for variable, value in kept.items()),
        f"[ ! -f {shlex.quote(str(keys))} ] || . {shlex.quote(str(keys))}",
        f"exec {shlex.join(command)}\n",
    ]
    home.make_private(keys.parent)
    files.write(script, os.fsencode("\n".join(lines)))
    folder = home.expanded(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "systemd" / "user"
    service, timer = folder / f"{name}.service", folder / f"{name}.timer"
    folder.mkdir(parents=True, exist_ok=True)
    quoted = str(script).replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    files.write(service, SERVICE.format(script=quoted).encode())
    files.write(timer, TIMER.format(every=every).encode())
    enable = f"systemctl --user daemon-reload && systemctl --user enable --now {timer.name}"
    cron = f"@{every} /bin/sh " + shlex.quote(str(script)).replace("%", "\\%")
    return Timer(script, service, timer, keys, enable, cron)
