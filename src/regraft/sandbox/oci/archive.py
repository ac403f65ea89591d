"""A job's files travel as tar on its own streams, so no folder of the host is ever mounted."""

import io
import tarfile
import time

from regraft.files import File, Tree
from regraft.sandbox.contents import BLOCK, check_names, is_folder


def size(files: Tree) -> int:
    """The room that they take on a tmpfs."""
    return sum(-(-len(file.data) // BLOCK) * BLOCK for file in files.values())


def pack(files: Tree, stdin: bytes) -> bytes:
    """The input goes in too, since `tar` would swallow some of whatever came after it."""
    check_names(files)
    entries = {"stdin": File(stdin), **{f"work/{name}": file for name, file in files.items()}}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name in ("work", "home"):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o700
            tar.addfile(entry)
        now = int(time.time())
        for name, file in entries.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(file.data), now
            entry.mode = 0o755 if file.executable else 0o644
            tar.addfile(entry, io.BytesIO(file.data))
    return packed.getvalue()


def unpack(packed: bytes | bytearray) -> Tree | None:
    """None unless a tree can stand for all of it. The job may have forged the archive."""
    # The script adds a byte to an archive that lacks something.
    if len(packed) % tarfile.BLOCKSIZE:
        return None
    files, folders = {}, set()
    try:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as tar:
            for entry in tar:
                name = entry.name.removeprefix("./")
                if entry.isdir():
                    folders.add(name)
                elif entry.isreg() and not entry.issparse() and (data := tar.extractfile(entry)):
                    files[name] = File(data.read(), bool(entry.mode & 0o100))
                else:
                    return None
        check_names(files)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError, MemoryError):
        return None
    names = sorted(files)
    return files if all(is_folder(folder, names) for folder in folders - {"."}) else None
