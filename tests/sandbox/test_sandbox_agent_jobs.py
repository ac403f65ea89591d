from dataclasses import replace

import pytest

from regraft.errors import InputError
from regraft.files import File
from tests.sandbox.controller import python, shell


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_variables_and_home_files_reach_one_job_only(controller):
    text = "it's $(id) `id` \\\n\u00e9"
    job = python(
        "import os, pathlib\n"
        "print(os.environ.get('NOTE'))\n"
        "for file in pathlib.Path.home().glob('.own/*'):\n"
        "    print(file.read_text()); file.write_text('writable')"
    )
    given = replace(job, environment={"NOTE": text}, home={".own/a": File(b"mine")})
    ended = controller.run(given)
    assert (ended.failure, ended.stdout.decode()) == (None, f"{text}\nmine\n")
    assert controller.run(job).stdout == b"None\n"


@pytest.mark.parametrize("environment", [{"A;B": ""}, {"": ""}, {"A": "\0"}, {"A": "x" * 70_000}])
def test_a_variable_that_cannot_be_set_is_refused(sandbox, environment):
    with pytest.raises(InputError, match="environment"):
        sandbox.run(replace(shell("true"), environment=environment))


def test_an_npm_program_comes_with_its_packages_and_nothing_around_them(sandbox, open_folder):
    packages = open_folder / "node_modules"
    script(packages / "@a/tool-linux/native", "echo native")
    script(packages / "@a/tool/bin/tool.js", f"{packages}/@a/tool-linux/native")
    (open_folder / "bin").mkdir()
    (link := open_folder / "bin/tool").symlink_to("../node_modules/@a/tool/bin/tool.js")
    (open_folder / "login").write_text("private")
    job = shell(f"tool; {link}; cat {open_folder}/login")
    assert sandbox.run(job).stdout == b""
    assert sandbox.run(replace(job, programs=(str(link),))).stdout == b"native\nnative\n"
    assert sandbox.run(replace(job, tools=(str(link),))).stdout == b"native\n"
    with pytest.raises(InputError, match="'no-such-tool' is not on this machine"):
        sandbox.run(replace(job, programs=("no-such-tool",)))


def test_a_workspace_is_its_plain_files_however_the_job_ends(controller):
    job = shell(
        "mkdir -p empty .git deep/__pycache__; touch .git/HEAD deep/__pycache__/a.pyc; mkfifo pipe;"
        "ln -s /etc/passwd link; ln -s /etc folder; rm gone; echo new >deep/new; chmod +x deep/new;"
        "exit 3",
        files={"gone": File(b""), "old": File(b"old")},
    )
    ended = controller.run(replace(job, keep_workspace=True))
    assert ended.failure == "exited with code 3"
    assert ended.files == {"deep/new": File(b"new\n", executable=True), "old": File(b"old")}


def test_a_workspace_too_large_to_keep_fails_the_job(sandbox):
    job = shell("truncate -s 257M sparse", disk_mb=512)
    ended = sandbox.run(replace(job, keep_workspace=True))
    assert (ended.failure, ended.files) == ("left more than 256 MB in its workspace", None)


def test_what_prepares_a_job_can_leave_a_process_or_say_why_it_failed(sandbox):
    leaves = ("sh", "-c", "mkfifo pipe; (exec >&2; echo left >pipe) &")
    assert sandbox.run(replace(shell("cat pipe"), prepare=leaves)).stdout == b"left\n"
    fails = ("sh", "-c", r"printf 'had no \033luck\n'; exit 1")
    ended = sandbox.run(replace(shell("echo ran"), prepare=fails))
    assert (ended.failure, ended.stdout) == ("had no  luck", b"")
