import re

from .. import files

MOST_BYTES = 32 * 2**20


def run(path: str, old: str, new: str) -> str:
    """Replace the text `old`, which must occur exactly once in the file, with `new`."""
    real = files.existing(path)
    if not old:
        raise ValueError("old is empty")
    if real.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is over 32 MiB")
    data, before, after = real.read_bytes(), old.encode(), new.encode()
    # Models write \n whatever the file has.
    all_crlf = data.count(b"\r\n") == data.count(b"\n") > 0
    if all_crlf or before not in data:
        before, after = (re.sub(rb"\r?\n", b"\r\n", each) for each in (before, after))
    if (at := data.find(before)) < 0:
        raise ValueError(f"old is not in {path}; read it, and copy the text exactly")
    if data.find(before, at + 1) >= 0:
        raise ValueError(f"old is in {path} more than once; add some of the text around it")
    files.replace(real, data[:at] + after + data[at + len(before) :])
    return f"Edited {path}."
