"""Presses Tab in real shells, on a terminal."""

import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import answer, regraft
from tests.support.parts import need

# Each with the line that the docs give.
SHELLS = {
    "bash": (["--noprofile", "--rcfile", ".zshrc", "-i"], "source completions"),
    "zsh": (["-d", "-i"], "fpath=($PWD $fpath); autoload -U compinit; compinit -u"),
}
TYPED = {
    "compa": "compare",
    "compare a b --mark": "compare a b --markdown",
    "compare a b --fail-on not": "compare a b --fail-on not-better",
    "compare basel": "compare baseline.csv",
    "repair ini": "repair init",
    "completion fi": "completion fish",
}


@pytest.mark.parametrize("shell", ["bash", pytest.param("zsh", marks=pytest.mark.slow)])
def test_tab_completes_commands_flags_choices_and_files(tmp_path, shell):
    need(shutil.which(shell), shell)
    flags, loading = SHELLS[shell]
    (tmp_path / "baseline.csv").touch()
    script = tmp_path / ("_regraft" if shell == "zsh" else "completions")
    script.write_text(regraft("completion", shell).stdout)
    (tmp_path / ".zshrc").write_text(f'{loading}\nregraft() {{ echo "$@" >> ran; }}\n')
    ours, theirs = pty.openpty()
    env = {"HOME": tmp_path, "TERM": "xterm", "PATH": os.environ["PATH"]}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        [shell, *flags], cwd=tmp_path, env=env, start_new_session=True, **streams
    ):
        os.close(theirs)
        with os.fdopen(ours, "r+b", buffering=0) as terminal:
            terminal.write("".join(f"regraft {typed}\t\n" for typed in TYPED).encode() + b"exit\n")
            with pytest.raises(OSError):  # how Linux says that the shell has gone
                terminal.readall()
    assert (tmp_path / "ran").read_text().splitlines() == list(TYPED.values())


@pytest.mark.slow
def test_fish_completes_them_too(tmp_path):
    need(shutil.which("fish"), "fish")
    (tmp_path / "baseline.csv").touch()
    (tmp_path / "it.fish").write_text(answer("completion", "fish")["script"])
    env = {"HOME": tmp_path, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for typed, whole in TYPED.items():
        command = ["fish", "--no-config", "-c", f"source it.fish; complete -C 'regraft {typed}'"]
        said = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert [line.split("\t")[0] for line in said.stdout.splitlines()] == whole.split()[-1:]
