"""A job changes the attributes of its own files, and of no others."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from regraft.sandbox.plan import SharedFolder
from tests.sandbox.controller import ORDINARY_USER, plainly, python, shell

MEDDLE = """
import fcntl, os, struct, sys
path = sys.argv[1]
os.symlink(path, "link")
def read(): return os.open(path, os.O_RDONLY)
for name, change in {
    "chmod": lambda: os.chmod(path, 0o600),
    "link": lambda: os.chmod("link", 0o600),
    "up": lambda: os.chmod("../" * 9 + path, 0o600),
    "fchmod": lambda: os.fchmod(read(), 0o600),
    "proc": lambda: os.chmod(f"/proc/self/fd/{os.open(path, os.O_PATH)}", 0o600),
    "folder": lambda: os.chmod(os.path.dirname(path), 0o755),
    "times": lambda: os.utime(path, (1, 1)),
    "touch": lambda: os.utime(read()),
    "owner": lambda: os.chown(path, -1, os.getgid()),
    "xattr": lambda: os.setxattr(path, "user.mark", b"1"),
    "flags": lambda: fcntl.ioctl(read(), 0x40086602, fcntl.ioctl(read(), 0x80086601, bytes(8))),
    "truncate": lambda: os.truncate(path, 0),
    "emptying": lambda: os.open(path, os.O_RDONLY | os.O_TRUNC),
}.items():
    try:
        change()
        print(name)
    except OSError:
        pass
"""
ORDINARY = """set -e
echo 'echo ran' > a; chmod +x a; ./a
touch -d @1000 a; cp -p a b; ln -s a l; touch -h l; chown "$(id -u)" b; touch /dev/null
mkdir d; tar cf - a l | tar xpf - -C d; cp -a d e; install -m 700 a "$TMPDIR/c"
stat -c '%a %Y' b e/a; stat -c %a "$TMPDIR/c"
git init -q r; cd r; touch f; git add f; git -c user.name=A -c user.email=a@b commit -qm A
"""


def test_attributes_outside_the_job_stay_as_they_are(controller, open_folder):
    file = open_folder / "shown/file"
    file.parent.mkdir()
    file.write_text("kept")
    if os.geteuid() == 0:
        for path in (file, file.parent):
            os.chown(path, ORDINARY_USER, ORDINARY_USER)
    before = [path.stat().st_ctime_ns for path in (file, file.parent)]
    job = replace(python(MEDDLE, file), folders=(str(file.parent),))
    for each in (job, plainly(job)):
        result = controller.run(each)
        assert (result.failure, result.stdout) == (None, b"")
    assert [path.stat().st_ctime_ns for path in (file, file.parent)] == before
    assert {b"chmod", b"fchmod", b"times"} <= set(controller.unconfined(job).stdout.split())


def test_ordinary_programs_set_the_attributes_of_their_own_files(controller):
    result = controller.run(shell(ORDINARY))
    assert (result.failure, result.stderr) == (None, b"")
    assert result.stdout == b"ran\n755 1000\n755 1000\n700\n"
    source = "import os; os.chmod('main.py', 0o640); print(oct(os.stat('main.py').st_mode))"
    assert controller.run(python(source)).stdout == b"0o100640\n"


@pytest.mark.parametrize("pinned", [False, True])
def test_files_come_and_go_beside_a_hidden_one(controller, open_folder, pinned):
    hidden = open_folder / "backend/.env"
    hidden.parent.mkdir()
    hidden.write_text("private")
    if os.geteuid() == 0:
        for path in (open_folder, hidden.parent, hidden):
            os.chown(path, ORDINARY_USER, ORDINARY_USER)
    script = f"""cd {open_folder}/backend; umask 027
    echo new > a && mkdir d && mv a d/b && ln d/b c && ln -s c l && sed -i s/new/made/ c && cat l
    stat -c %a d/b; rm -r c d l; ls -A
    cat .env; ln -s .env l; cat l; ln .env h; mv .env m; cat h m; rm -f .env l; echo x >> .env
    chmod 600 .env; echo x > n; mv n .env; rm n"""
    share = SharedFolder(open_folder, hidden=(hidden,), pinned=(hidden,) if pinned else ())
    before = hidden.stat().st_ctime_ns
    assert controller.run(replace(shell(script), share=share)).stdout == b"made\n640\n.env\n"
    assert hidden.stat().st_ctime_ns == before


def test_where_another_listener_has_the_calls_no_attribute_changes(tmp_path):
    source = f"""
import os
from regraft.sandbox import linux, seccomp
linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
assert seccomp.hand_over(entries=False) is not None
assert seccomp.hand_over(entries=False) is None
os.chmod({str(tmp_path)!r}, 0o755)
"""
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith("PermissionError")
