"""A forked job does what a plainly started one does, and shares nothing with another."""

import json
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from regraft.errors import Outage
from regraft.files import File
from regraft.sandbox.fork_servers import MOST_SERVERS
from tests.sandbox.controller import eventually, parent_of, python, running

# A fork has JSON loaded before it asks.
FORKED = "import sys; print('json' in sys.modules)"
SURROUNDINGS = """
import os, resource, signal, sys
def depth():
    try:
        return depth() + 1
    except RecursionError:
        return 0
print(sys.argv, sys.orig_argv, sys.path, sys.flags, sys.meta_path[-3:])
print(depth(), sys._getframe().f_back)
print(__name__, __file__, __spec__, type(__loader__), sorted(globals()), os.getcwd())
print(sorted(os.environ.items()), os.listdir(), os.listdir(os.environ["HOME"]), os.umask(0))
print([signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(signal.SIG_BLOCK, []))
print([fd for fd in range(256) if os.path.exists(fd)], os.getpgid(0) == os.getpid())
print([resource.getrlimit(kind) for kind in range(16) if kind != resource.RLIMIT_NPROC])
print([(s, s.seekable(), s.line_buffering) for s in (sys.stdin, sys.stdout, sys.stderr)])
print([name in sys.modules for name in ("sitecustomize", "ctypes", "_socket", "struct")])
print(open("/dev/stdin").read(), os.path.exists("/dev/shm"))
if os.access("/proc/1/status", os.R_OK) and os.getpid() == 2:
    print([line for line in open("/proc/self/status") if line.startswith(("CapEff", "NoNew"))])
"""
ENDING = """
import atexit, os, sys, threading, time
class Last:
    def __del__(self):
        print("collected")
last = Last()
last.cycle = last
unclosed = open(os.dup(1), "w")
unclosed.write("never flushed")
atexit.register(print, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
threading.Thread(target=time.sleep, args=[100], daemon=True).start()
sys.exit(3)
"""
PROGRAMS = {
    "surroundings": {"main.py": SURROUNDINGS},
    "ending": {"main.py": ENDING},
    "message": {"main.py": "print(end='unflushed'); raise SystemExit('no')"},
    "traceback": {"main.py": "import lib.part", "lib/part.py": "import json\njson.loads('{')"},
    "syntax": {"main.py": "def broken(:"},
    "interrupt": {"main.py": "import signal; signal.raise_signal(signal.SIGINT)"},
    "abort": {"main.py": "import os; print('lost'); os.abort()"},
    "children": {"main.py": "import os; os.system('cat'); os.execlp('echo', 'echo', 'last')"},
    "shadows": {
        "main.py": "import sys; sys.path.insert(0, 'lib'); import json, struct, enum",
        "json/__init__.py": "print('our json')",
        "struct.py": "print('our struct')",
        "lib/enum.py": "print('our enum')",
    },
    "own hook": {"main.py": "print('main')", "sitecustomize.py": "print('never loaded')"},
}


def job_of(sources, *arguments):
    files = {name: File(source.encode()) for name, source in sources.items()}
    job = replace(python("", stdin=b"input"), files=files)
    return replace(job, command=(sys.executable, *(arguments or ["main.py"])))


def both_ways(sandbox, job, monkeypatch):
    """Runs the job forked and unforked, leaving out the folder's name, which differs by monitor."""
    results = []
    for setting in ("1", "0"):
        monkeypatch.setenv("REGRAFT_FORK", setting)
        result = sandbox.run(job)
        said = [re.sub(rb"regraft-job-\w+", b"", text) for text in (result.stdout, result.stderr)]
        results.append((result.failure, *said))
    return results


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_fork_does_what_a_plain_start_does(sandbox, monkeypatch, name):
    forked, plain = both_ways(sandbox, job_of(PROGRAMS[name]), monkeypatch)
    assert forked == plain
    assert forked != (None, b"", b"")
    assert name != "surroundings" or forked[0] is None


def test_flags_and_modules_are_pythons_own_business(sandbox, monkeypatch):
    source = f"{FORKED}; print(sys.argv, sys.flags, sys.path[0], __spec__.name)"
    job = job_of({"tool/__main__.py": source}, "-u", "-OB", "-m", "tool", "-x")
    forked, plain = both_ways(sandbox, job, monkeypatch)
    assert (forked[1][:5], plain[1][:6]) == (b"True\n", b"False\n")
    assert forked[1][5:] == plain[1][6:]


def test_python_is_forked_for_every_user(controller):
    assert controller.run(python(FORKED)).stdout == b"True\n"


def test_other_commands_start_plainly(sandbox):
    jobs = [job_of({"main.py": FORKED}, *words) for words in (["-I", "main.py"], ["-c", FORKED])]
    jobs.append(replace(python(FORKED), build=("true",)))
    assert [sandbox.run(job).stdout for job in jobs] == [b"False\n"] * 3


@pytest.mark.parametrize(
    "start", ["import sys; print('hi', file=sys.stderr)", "import os; os.open('/dev/null', 0)", ""]
)
def test_a_start_that_forks_could_not_share_is_made_plainly(sandbox, tmp_path, start):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(Path(sys.executable).resolve())
    (tmp_path / "pyvenv.cfg").write_text(
        f"home = {Path(sys.executable).resolve().parent}\ninclude-system-site-packages = false"
    )
    packages = tmp_path / "lib/python{}.{}/site-packages".format(*sys.version_info)
    packages.mkdir(parents=True)
    (packages / "start.pth").write_text(start)
    (packages / "sitecustomize.py").write_text("print('their own')")
    result = sandbox.run(replace(python(FORKED), command=(f"{tmp_path}/bin/python", "main.py")))
    assert result.stdout.decode() == f"their own\n{not start}\n"


def test_nothing_passes_from_one_fork_to_the_next(controller):
    source = """
import json, os, random, sys
places = [".", os.environ["TMPDIR"]] + (["/dev/shm"] if os.getpid() == 2 else [])
found = [name for place in places for name in os.listdir(place) if name.startswith("left")]
found += [name for name in (*os.environ, *vars(json)) if name == "left"]
print(json.dumps([found, hash("seed"), random.random()]))
for place in places:
    open(f"{place}/left", "w").close()
os.environ["left"] = json.left = "behind"
"""
    first, second = (
        json.loads(controller.run(python(source, stdin=n)).stdout) for n in (b"1", b"2")
    )
    assert first[0] == second[0] == []
    assert first[1] == second[1], "they should have had one fork server"
    assert first[2] != second[2]


def test_repeats_never_share_a_hash_seed(sandbox, marker):
    job = python("print(hash('seed'))", marker)
    seeds = {sandbox.run(job).stdout for _ in range(MOST_SERVERS + 1)}
    assert len(seeds) == MOST_SERVERS + 1


def test_a_fork_is_confined_and_cannot_reach_its_server(controller, open_folder):
    (open_folder / "answers").write_text("42")
    source = f"""
import ctypes, os, resource, signal
above = os.getppid()
def libc(function, *arguments):
    if getattr(ctypes.CDLL(None), function)(*arguments) == -1:
        raise OSError
attempts = {{
    "read": lambda: open("{open_folder}/answers"),
    "write": lambda: open("../beside", "w"),
    "memory": lambda: open(f"/proc/{{above}}/mem", "rb"),
    "descriptors": lambda: os.readlink(f"/proc/{{above}}/fd/3"),
    "trace": lambda: libc("ptrace", 0x4206, above, 0, 0),
    "limit": lambda: resource.prlimit(above, resource.RLIMIT_CORE),
    "uncover": lambda: libc("umount2", os.getcwd().encode(), 2),
    "namespace": lambda: libc("unshare", 0x10000000),
    "control": lambda: open("main.py"),
}}
for name, attempt in attempts.items():
    try:
        attempt()
        print(name)
    except OSError:
        pass
for number in (signal.SIGINT, signal.SIGKILL):
    try:
        os.kill(above, number)
    except OSError:
        pass
print(hash("seed"))
"""
    first, second = (controller.run(python(source, stdin=n)) for n in (b"1", b"2"))
    assert (first.failure, first.stdout.split()[:-1]) == (None, [b"control"]), first.stderr
    assert second.stdout == first.stdout, "the fork server did not outlive the first"


def test_a_lost_fork_server_is_replaced_or_is_an_outage(sandbox, scratch, marker):
    def kill_the_outermost():
        pids = running(marker)
        os.kill(next(pid for pid in pids if parent_of(pid) not in pids), signal.SIGKILL)

    source = "import time; open('started', 'w').close(); time.sleep(int(input()))"
    assert sandbox.run(python(source, marker, stdin=b"0")).failure is None
    kill_the_outermost()
    assert eventually(lambda: not running(marker))
    assert sandbox.run(python(source, marker, stdin=b"00")).failure is None
    with ThreadPoolExecutor() as threads:
        pending = threads.submit(sandbox.run, python(source, marker, stdin=b"100"))
        assert eventually(lambda: list(scratch.glob("*/work/started")))
        kill_the_outermost()
        with pytest.raises(Outage, match="forked from ended"):
            pending.result()
    assert not running(marker)
