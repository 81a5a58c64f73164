"""Write a file whole or not at all, and find out beforehand whether that will work."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import combinations
from pathlib import Path
from typing import TextIO

from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is complete.

    An existing file keeps its mode, its owner and its links. A pipe or a device is simply written to.
    """
    with _cannot_write(path):
        old = _writable_status(path)
        if old and not stat.S_ISREG(old.st_mode):
            with path.open("w", encoding="utf-8", newline="") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{os.urandom(6).hex()}.partial")
        try:
            with partial.open("x", encoding="utf-8", newline="") as file:
                if old:
                    _copy_permissions(old, partial)  # first, so that private data are never open to others
                yield file
                file.flush()
                os.fsync(file.fileno())
            if old and old.st_nlink > 1:  # renaming would leave its other names with the old content
                shutil.copyfile(partial, target)
            else:
                partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(content: bytes | memoryview, path: FilePath) -> Path:
    path = Path(path).expanduser()
    with replacing(path) as file:
        file.buffer.write(content)
    return path


def check_outputs(outputs: Iterable[FilePath], inputs: Iterable[FilePath] = ()) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    paths = [Path(path).expanduser() for path in outputs]
    sources = [Path(path).expanduser() for path in inputs]
    for path in paths:
        _check_writable(path)
    files = [path for path in paths if path.is_file() or not path.exists()]  # /dev/null may take several
    for path in files:
        if source := next((source for source in sources if _is_same_file(path, source)), None):
            raise Error(f"Writing {path} would replace the input {source}", hint="Choose another name.")
    for first, second in combinations(files, 2):
        one, other = (Path(os.path.realpath(path)) for path in (first, second))
        if _is_same_file(first, second) or one in other.parents or other in one.parents:
            message = f"The outputs {first} and {second} would replace each other"
            raise Error(message, hint="Give each a name of its own.")


def _check_writable(path: Path) -> None:
    with _cannot_write(path):
        old = _writable_status(path)
        if old is None or stat.S_ISREG(old.st_mode):
            folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
            tempfile.TemporaryFile(dir=folder).close()


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))


def _writable_status(path: Path) -> os.stat_result | None:
    """The status of what is at a path, if anything is. It is an error if that may not be written."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise Error(f"Cannot write {path}: it is a folder", hint="Add a file's name to the path.")
    if not os.access(path, os.W_OK):
        raise Error(f"Cannot write {path}: it is read-only")
    return status


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # only an administrator may give a file away
                os.chown(path, owner, group)
    path.chmod(stat.S_IMODE(old.st_mode))


@contextmanager
def _cannot_write(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise Error(f"Cannot write {path}: {fault.strerror or fault}") from None
