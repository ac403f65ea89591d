import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft.cases.case import DEVELOPMENT, Case, overlay
from regraft.cases.reader import CaseFormat, read_cases
from regraft.cases.split import one_of_each_group, split
from regraft.cases.task_rows import TaskContext, Workspaces
from regraft.errors import InputError
from regraft.files import File
from tests.support.reports import git


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder, *rows):
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return read_cases(folder / "cases.jsonl", CaseFormat(), around=TaskContext()).cases


def test_a_workspace_leaves_out_keys_links_and_private_files_and_runs_nothing(tmp_path):
    key = "ghp_" + "a1B2" * 9
    texts = {"a.py": f"x = '{key}'", ".env": "k", "answers.csv": "1", ".gitignore": "big\n"}
    write(tmp_path, texts | {"big": "0", ".gitattributes": "* filter=run\n"})
    (tmp_path / "link").symlink_to("/etc/passwd")
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", "-A")
    git(tmp_path, "commit", "-qm", "One")
    for setting in ("core.fsmonitor", "filter.run.smudge", "filter.run.clean"):
        git(tmp_path, "config", setting, f"touch {tmp_path}/ran")
    workspaces = Workspaces([tmp_path / "answers.csv"])
    now, then = (workspaces.read(tmp_path, at) for at in (None, git(tmp_path, "rev-parse", "HEAD")))
    assert list(now.files) == [".gitattributes", ".gitignore", "a.py"]
    assert now.fingerprint == then.fingerprint
    assert key.encode() not in now.files["a.py"].data
    assert not (tmp_path / "ran").exists()


def test_no_agent_finds_the_checks_of_a_case_that_shares_its_workspace(tmp_path):
    write(tmp_path, {"w/code": "", "w/a.sh": "a", "w/b.sh": "b", "w/Makefile": "own"})
    one, _ = read(
        tmp_path,
        {
            "input": "1",
            "workspace": "w",
            "verify": "make",
            "checks": "a.sh",
            "frozen": "Makefile;x",
        },
        {"input": "2", "workspace": "w", "verification_command": "sh b.sh", "checks": ["b.sh"]},
    )
    assert list(one.task.for_agent()) == ["Makefile", "code"]
    left = dict.fromkeys(("code", "Makefile", "a.sh/inner", "x"), File(b"edited"))
    assert {path: file.data for path, file in one.task.for_verifying(left).items()} == {
        "code": b"edited",
        "Makefile": b"own",
        "a.sh": b"a",
    }


def test_a_case_stays_itself_when_its_workspace_changes_unless_that_tells_it_apart(tmp_path):
    write(tmp_path, {"a/f": "1", "b/f": "2"})
    row = {"input": "Fix it.", "workspace": "a", "verify": "true"}
    (before,) = read(tmp_path, row)
    write(tmp_path, {"a/f": "3"})
    (after,) = read(tmp_path, row)
    assert before.key == after.key and before.digest != after.digest
    assert len({case.id for case in read(tmp_path, row, row | {"workspace": "b"}, row)}) == 2
    with pytest.raises(InputError, match="different checks"):
        read(tmp_path, row, row | {"verify": "false"})


@pytest.mark.parametrize(
    ("cells", "told"),
    [
        ({"fingerprint": "0123456789"}, "has changed since this case was written"),
        ({"commit": "--output=x"}, "give a commit's id"),
        ({"commit": "abcdef12"}, "finds no commit"),
        ({"checks": "tset.sh"}, "not in the workspace"),
        ({"checks": "../w"}, "must be a relative path"),
        ({"frozen": {"a": 1}}, "write a list"),
        ({"workspace": "gone"}, "not a folder"),
    ],
)
def test_a_bad_task_is_refused_with_its_line(tmp_path, cells, told):
    write(tmp_path, {"w/test.sh": ""})
    with pytest.raises(InputError, match=f"line 1: .*{told}"):
        read(tmp_path, {"input": "1", "workspace": "w", "verify": "true"} | cells)


@given(st.lists(st.integers(0, 4), min_size=2, max_size=30), st.integers(0, 9))
def test_a_group_keeps_one_lane_as_it_grows_and_counts_once(groups, seed):
    cases = [Case(str(n), n, group=f"g{group}") for n, group in enumerate(groups)]
    earlier = {case.key: case.lane for case in split(cases[::2], seed)}
    placed = split(cases, seed, earlier=earlier)
    assert len({(case.group, case.lane) for case in placed}) == len(set(groups))
    assert all(earlier.get(case.key, case.lane) == case.lane for case in placed)
    assert len(one_of_each_group(placed)) == len(set(groups))
    opened = split(cases, seed, earlier=earlier | {cases[1].key: DEVELOPMENT})
    assert {case.lane for case in opened if case.group == cases[1].group} == {DEVELOPMENT}


def test_a_file_and_a_folder_never_share_a_name():
    file = File(b"")
    assert list(overlay({"a": file, "b/c": file, "d": file}, {"a/x": file, "b": file})) == [
        *("d", "a/x", "b")
    ]


def test_the_narrower_of_a_check_and_a_frozen_path_decides_what_an_agent_sees(tmp_path):
    write(tmp_path, {"w/tests/a": "", "w/tests/b": ""})
    row = {"workspace": "w", "verify": "true"}
    one, two = read(
        tmp_path, row | {"input": "1", "frozen": "tests"}, row | {"input": "2", "checks": "tests/b"}
    )
    (three,) = read(tmp_path, row | {"input": "3", "checks": "tests", "frozen": "tests/a"})
    assert [list(case.task.for_agent()) for case in (one, two, three)] == [["tests/a"]] * 3


def test_a_workspace_with_odd_files_is_read_and_gives_nothing_away(tmp_path):
    key = ("ghp_" + "a1B2" * 9).encode()
    (tmp_path / "latin").write_bytes(b"caf\xe9 " + key)
    (tmp_path / "binary").write_bytes(b"\xff\0" + key)
    (tmp_path / "other.mined.jsonl").write_text("{}")
    (tmp_path / "loop").symlink_to("loop")
    git(tmp_path, "init", "-q")
    assert {path: file.data for path, file in Workspaces().read(tmp_path).files.items()} == {
        "binary": b"\xff\0" + key,
        "latin": b"caf\xe9 [REDACTED]",
    }
    with pytest.raises(InputError, match="not a folder"):
        Workspaces().read(tmp_path / "loop")


def test_ignored_files_are_not_taken_when_git_fails(tmp_path):
    write(tmp_path, {"w/.gitignore": "private\n", "w/private": ""})
    git(tmp_path, "init", "-q")
    (tmp_path / ".git/index").write_text("damaged")
    with pytest.raises(InputError, match="which files it ignores"):
        Workspaces().read(tmp_path / "w")


def test_checks_are_withheld_between_workspaces_that_hold_one_another(tmp_path):
    write(tmp_path, dict.fromkeys(("w/tests/a", "w/sub/tests/b", "w/sub/c.sh", "w/sub/code"), ""))
    write(tmp_path, {"w2/tests/d": ""})
    cases = read(
        tmp_path,
        {"input": "1", "workspace": "w", "verify": "true", "checks": "sub/c.sh"},
        {"input": "2", "workspace": "w/sub", "verify": "true", "checks": "tests"},
        {"input": "3", "workspace": "w2", "verify": "true"},
    )
    seen = [list(case.task.for_agent()) for case in cases]
    assert seen == [["sub/code", "tests/a"], ["code"], ["tests/d"]]
