"""What a job leaves can be kept, and so a version is built once."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from regraft.errors import Outage
from regraft.files import File
from regraft.sandbox.backends import choose
from regraft.sandbox.builds import Builds
from regraft.sandbox.job import Isolation, Limits
from tests.sandbox.controller import shell

STAMP = "head -c 9 /dev/urandom | base64 >stamp"


def trial(build, script="cat stamp", **files):
    tree = {name: File(data) for name, data in files.items()}
    return replace(shell(script, files=tree, build=("sh", "-c", build)), stdin=b"\n")


class Watched:
    """A real sandbox, with a list of the jobs that it was given."""

    def __init__(self, sandbox, builds=None):
        self.sandbox, self.builds, self.jobs = sandbox, builds or Builds(), []

    def run(self, job):
        self.jobs.append(job)
        return self.sandbox.run(job)

    def trial(self, job):
        return self.builds.run(self, Isolation(self.sandbox.name), job)

    @property
    def built(self):
        return sum(bool(job.build) for job in self.jobs)


@pytest.fixture
def watched():
    return Watched(choose())


def test_the_working_folder_can_be_kept(controller):
    job = shell("mkdir a; mv old a/new; echo >run; chmod +x run", files={"old": File(b"data")})
    kept = {"a/new": File(b"data"), "run": File(b"\n", executable=True)}
    assert controller.run(replace(job, keep=True)).files == kept


def test_only_plain_files_of_a_clean_job_are_kept(sandbox):
    assert sandbox.run(shell("touch a")).files is None
    for script in ("ln -s /etc/passwd a", "mkfifo a", "mkdir a", "truncate -s 33M a", "exit 1"):
        assert sandbox.run(replace(shell(script), keep=True)).files is None, script


def test_threads_share_one_build_and_get_a_copy_each(sandbox):
    watched = Watched(sandbox)
    job = trial(f"{STAMP}; echo note; mkdir ~/.cache", "cat stamp; echo spoilt >stamp")
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(watched.trial, [job] * 4))
    assert len({result.stdout for result in results}) == watched.built == 1
    assert {(result.failure, result.stderr) for result in results} == {(None, b"note\n")}


def test_the_seconds_are_the_commands_alone(watched):
    ended = []
    watched.run = lambda job: ended.append(watched.sandbox.run(job)) or ended[-1]
    seconds = [watched.trial(trial(STAMP)).seconds for _ in range(2)]
    assert seconds == [each.seconds for each in ended[1:]]


def test_what_differs_is_built_again(watched):
    job = trial(STAMP, source=b"1")
    others = [trial(STAMP, source=b"2"), trial(f"{STAMP};", source=b"1")]
    others.append(replace(job, limits=Limits(disk_mb=8)))
    assert len({watched.trial(each).stdout for each in (job, *others, job)}) == watched.built == 4


def test_a_failed_build_fails_every_trial(watched):
    first, second = (watched.trial(trial("echo why; exit 2")) for _ in range(2))
    assert first == second
    assert (first.failure, first.stderr) == (
        "failed to build: the build exited with code 2",
        b"why\n",
    )
    assert len(watched.jobs) == 1


@pytest.mark.parametrize(
    ("build", "script"),
    [("echo ok >a; ln -s a b", "cat b"), ("echo ok >~/a", "cat ~/a")],
    ids=["link", "home"],
)
def test_what_a_copy_would_lack_is_built_in_each_job(watched, build, script):
    assert [watched.trial(trial(build, script)).stdout for _ in range(2)] == [b"ok\n"] * 2
    assert watched.built == 3


def test_a_build_may_record_its_own_folder(sandbox):
    job = trial("echo ok >a; pwd >place", 'cat "$(cat place)/a"')
    watched = Watched(sandbox)
    assert watched.trial(job).stdout == b"ok\n"
    assert watched.built == {"bubblewrap": 1, "landlock": 2}[sandbox.name]


def test_a_program_that_the_build_did_not_make_is_the_trials_failure(watched):
    job = replace(trial("true"), command=("./absent",))
    assert watched.trial(job).failure == "exited with code 127"


def test_a_job_without_input_builds_each_time(watched):
    job = replace(trial(STAMP), stdin=b"")
    assert watched.trial(job).stdout != watched.trial(job).stdout


def test_a_fault_is_not_remembered(watched, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
        with pytest.raises(Outage):
            watched.trial(trial(STAMP))
    assert watched.trial(trial(STAMP)).failure is None


def test_the_least_recently_used_build_makes_room():
    watched = Watched(choose(), Builds(most_bytes=250_000))
    for name in "abacab":
        watched.trial(trial(f"head -c 100000 /dev/zero >{name}", "true"))
    assert [job.build[-1][-1] for job in watched.jobs if job.build] == list("abcb")
