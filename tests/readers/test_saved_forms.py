"""Every reader, on its good file as editors, Windows and older programs save it."""

import pytest

from regraft.errors import InputError
from regraft.targets.review.leads import Unreadable
from tests.readers.samples import READERS
from tests.support.command import regraft

SAME = {
    "a byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "Notepad": lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "no last line end": str.rstrip,
    "blank lines at the end": lambda text: text + "\n\n",
}
# These read UTF-16, or name the file and go on. The rest must refuse it.
TOLERANT = (
    "failures.jsonl",
    "junit.xml",
    "menus/SKILL.md",
    "code/a.py",
    "notes/returns.md",
    "web.har",
)


@pytest.mark.parametrize("name", READERS)
def test_a_file_means_the_same_however_it_is_saved(project, name):
    reader, path = READERS[name], project / name
    meant = reader.read(path)
    assert meant
    for form, save in SAME.items():
        path.write_bytes(save(reader.text).encode())
        assert reader.read(path) == meant, form


@pytest.mark.parametrize("name", [name for name in READERS if name not in TOLERANT])
def test_utf_16_is_refused_with_its_cause(project, name):
    """Windows PowerShell writes it for `>`."""
    (project / name).write_bytes(READERS[name].text.encode("utf-16"))
    with pytest.raises(InputError, match=rf"{name}.*UTF-8"):
        assert READERS[name].read(project / name) is None


def test_utf_16_is_named_where_other_files_are_still_read(project):
    for name in ("notes/returns.md", "code/a.py"):
        (project / name).write_bytes(READERS[name].text.encode("utf-16"))
    (left_out,) = READERS["notes/returns.md"].read(project / "notes/returns.md")
    assert "UTF-8" in left_out.detail
    with pytest.raises(Unreadable, match="UTF-16"):
        READERS["code/a.py"].read(project / "code/a.py")


@pytest.mark.slow
def test_every_command_takes_what_notepad_saves(project):
    for name in READERS.keys() - {"checkpoint.json"}:  # its manifest has its digest
        (project / name).write_bytes(SAME["Notepad"](READERS[name].text).encode())
    for command in dict.fromkeys(filter(None, (reader.command for reader in READERS.values()))):
        regraft(*command.split(), cwd=project)
