import pytest

from regraft.logs.tools import command_of
from regraft.trajectory import ToolCall


@pytest.mark.parametrize(
    ("name", "arguments", "command"),
    [
        ("Bash", {"command": "pytest -q"}, "pytest -q"),
        ("shell", {"command": ["bash", "-lc", "cd a && make"]}, "cd a && make"),
        ("shell", {"command": ["grep", "a b", "c"]}, "grep 'a b' c"),
        ("exec_command", {"cmd": "/bin/zsh -lc 'make test'"}, "make test"),
        ("exec_command", {"cmd": "sh -c 'make' && ls"}, "sh -c 'make' && ls"),
        ("shell_command", '{"command": "bash -c \'open"}', "bash -c 'open"),
        ("bash_command", {"keystrokes": "ls\n"}, "ls"),
        ("Bash", {"command": 5}, None),
        ("str_replace_editor", {"command": "view"}, None),
    ],
)
def test_the_command_of_a_call(name, arguments, command):
    assert command_of(ToolCall("c", name, arguments)) == command
