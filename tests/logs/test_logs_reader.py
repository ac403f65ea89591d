import copy
import json
import os

import pytest

from regraft import logs
from regraft.errors import InputError
from regraft.logs import conversation, lines
from regraft.logs import log as log_module
from regraft.logs.atif import export
from regraft.redaction import MASK
from tests.logs import made_up
from tests.logs.made_up import KEY, assistant, claude_turn, counts, read, result, save, use, user


def test_bad_lines_are_counted_by_reason_and_the_rest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE", 1_000_000)
    first, second = (save(tmp_path / "log", claude_turn(n, "café")).read_bytes() for n in (1, 2))
    bad = [b'{"type": "new"}', b"\xff\x00", b"[1]", b"[" * 900_000, b"x" * 2_000_000, b""]
    bad += [json.dumps(line).encode() for line in (user(5), result("none", "a"))]
    damaged = second.replace(b"\\u00e9", b"\xe9 \\ud83d")
    text = b"\xef\xbb\xbf" + first + b"\n".join(bad) + b"\n" + damaged + b'{"type": "us'
    (tmp_path / "log").write_bytes(text.replace(b"\n", b"\r\n"))
    [found] = read(tmp_path / "log")
    assert counts(found) == (2, 200, 14)
    assert [call.result for call in found.calls()] == ["café", "caf\ufffd ?"]
    assert found.skipped == {
        "unknown type": 1,
        "unreadable": 1,
        "malformed": 2,
        "nested too deeply": 1,
        "too long": 1,
        "result without a call": 1,
        "cut off": 1,
    }


def altered(value, wrong):
    """Every copy of a value that has one part of it replaced."""
    yield copy.copy(wrong)
    if isinstance(value, dict):
        yield from ({**value, key: one} for key in value for one in altered(value[key], wrong))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], one, *value[at + 1 :]] for one in altered(item, wrong))


@pytest.mark.parametrize(
    "records",
    [
        [
            *claude_turn(1),
            user("a", isSidechain=True, agentId="x", forkedFrom={"messageUuid": "u"}),
        ],
        [made_up.line("session_meta", id="a", git={"branch": "b"}), *made_up.codex_turn(1)],
        [made_up.atif(continued_trajectory_ref="b", extra={"regraft": {"parent": "c"}})],
        [made_up.aworld("a", "x") | {"trajectory": json.loads(made_up.aworld("a")["trajectory"])}],
    ],
    ids=["claude-code", "codex", "atif", "aworld"],
)
def test_a_wrong_type_in_any_field_is_survived_and_no_field_lets_a_secret_out(tmp_path, records):
    wrongs = (None, -1, float("nan"), [[], {}], {"a": {}}, f"\0\ud83d {KEY}")
    for number, wrong in enumerate(wrongs):
        # The altered lines go first, or they would be passed over as repeats.
        changed = [one for record in records for one in altered(record, wrong)]
        for at in range(0, len(changed), 3):
            save(tmp_path / f"{number}-{at}", [*changed[at : at + 3], *records])
    for path in tmp_path.iterdir():
        found = list(logs.read([path], print))
        text = json.dumps([export(one) for one in found], allow_nan=False, ensure_ascii=False)
        assert found and KEY.encode() not in text.encode()


def test_text_is_redacted_before_it_is_clipped(tmp_path):
    edge = conversation.MAX_RESULT // 2 - 45
    long = "first " + "." * edge + f" {KEY} " + "." * 50_000 + " last"
    records = [user(long), assistant("m", use("t", command=long)), result("t", long)]
    [found] = read(save(tmp_path / "log", records))
    [call] = found.calls()
    assert found.steps[0].text == call.arguments["command"] == long.replace(KEY, MASK)
    assert len(call.result) <= conversation.MAX_RESULT
    assert call.result.startswith("first") and call.result.endswith("last")
    assert "sk-ant" not in call.result and "characters left out" in call.result


@pytest.mark.parametrize("typed", [slice(0, 4), slice(1, 4)], ids=["many tasks", "one task"])
def test_a_long_conversation_comes_in_linked_parts_with_exact_counts(tmp_path, monkeypatch, typed):
    monkeypatch.setattr(conversation, "MAX_PART", 5_000)
    monkeypatch.setattr(log_module, "RECENT", 7)
    records = [line for n in range(100) for line in claude_turn(n, "x" * 500)[typed]]
    parts = read(save(tmp_path / "log", records * 2))
    assert len(parts) > 5
    assert [part.parent for part in parts] == [None, *(part.id for part in parts[:-1])]
    assert counts(*parts) == (100, 10_000, 700)
    assert all(call.result for part in parts for call in part.calls())
    assert sum(part.skipped.get("repeated", 0) for part in parts) == len(records)


def test_other_files_are_named_in_a_folder_and_refused_by_name(tmp_path):
    log = save(tmp_path / "deep/down/log.txt", claude_turn(1))
    others = {"cases.jsonl": b'{"input": 1}\n', "empty": b"", "picture": os.urandom(5000)}
    for name, data in others.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    problems = []
    assert counts(*logs.read([tmp_path, log], problems.append)) == (1, 100, 7)
    assert [p.split(";")[0] for p in problems] == [f"{tmp_path / n}: not a log" for n in others]
    for name, why in {
        "cases.jsonl": "not a log",
        "pipe": "must be a file",
        "gone": "No such",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{why}"):
            read(tmp_path / name)


def test_a_time_that_no_command_could_be_given_is_dropped(tmp_path):
    [found] = read(save(tmp_path / "log", [user("Go.") | {"timestamp": "2026-01-01\x0012:00"}]))
    assert found.steps[0].at is None
