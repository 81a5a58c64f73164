"""The files of NumPy, R, MATLAB and Excel, each through its usual library. Nothing is unpickled."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module

import numpy as np

from dsl.grammar import limits
from dsl.grammar.data.categories import Unusable
from dsl.grammar.data.datafile import DataFile
from dsl.grammar.data.matlab import read_matlab
from dsl.grammar.data.objects import from_entries
from dsl.grammar.data.r_files import read_r
from dsl.grammar.data.workbooks import read_xls, read_xlsx
from dsl.grammar.errors import Error
from dsl.grammar.files import read_within_limit

_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\xfd7zXZ\0": "lzma"}
_EXTRAS = {"openpyxl": "excel", "xlrd": "excel", "rdata": "rdata"}


def decompress(content: bytes, name: str) -> bytes:
    """What a gzip, bzip2 or xz file holds. R compresses its files by default."""
    for magic, module in _COMPRESSORS.items():
        if content.startswith(magic):
            with _reading(name, "a compressed file"), import_module(module).open(io.BytesIO(content)) as file:
                return read_within_limit(file, f"The file {name}, once unpacked,")
    return content


def read_binary(content: bytes, name: str) -> DataFile | None:
    """The data in a file that starts as a binary format does, or None for any other file."""
    for magic, description, reader in _FORMATS:
        if content.startswith(magic):
            with _reading(name, description):
                return reader(content, name)
    return None


@contextmanager
def _reading(name: str, description: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # about styles, classes and the like, which we do not read
            yield
    except Error:
        raise
    except Exception as fault:  # the libraries meet a damaged file with any exception at all
        if isinstance(fault, ImportError) and fault.name in _EXTRAS:
            hint = f"Run `pip install {fault.name}`, or install dsl with its extra `{_EXTRAS[fault.name]}`."
            raise Error(f"Reading {name} needs the package {fault.name}", hint=hint) from None
        message = f"{name} starts as {description} does, but cannot be read: {fault!r:.200}"
        raise Error(message, hint="It may be cut short or damaged. Save it again.") from fault


def _read_zip(content: bytes, name: str) -> DataFile:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
    limits.FILE_BYTES.check(sum(member.file_size for member in members), f"The file {name}, once unpacked,")
    if any(member.filename == "xl/workbook.xml" for member in members):
        return read_xlsx(content, name)
    if not all(member.filename.endswith(".npy") for member in members):
        hint = "Save the table as .xlsx or CSV, or unpack the archive."
        raise Error(f"{name} is a zip archive, but is neither .xlsx nor .npz", hint=hint)
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return from_entries([(key, _npz_array(arrays, key)) for key in arrays], name)


def _npz_array(arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray | Unusable:
    try:
        return arrays[key]
    except ValueError as fault:
        if "pickle" not in str(fault):
            raise
        return Unusable("holds pickled objects, which are never loaded: save it as floats, with NaN for NA")


def _refuse(kind: str, hint: str, content: bytes, name: str) -> DataFile:
    raise Error(f"{name} is {kind}, which cannot be read as data", hint=hint)


_FORMATS: list[tuple[bytes | tuple[bytes, ...], str, Callable[[bytes, str], DataFile]]] = [
    (b"PK\3\4", "an .xlsx or .npz file", _read_zip),
    (b"\xd0\xcf\x11\xe0", "an .xls file", read_xls),
    ((b"RDX2\n", b"RDX3\n", b"RDA2\n", b"RDA3\n", b"X\n\0\0\0"), "an R file", read_r),
    (b"MATLAB 5.0", "a MATLAB file", read_matlab),
    (b"MATLAB 7.3", "", partial(_refuse, "a MATLAB 7.3 file", "Save it with save(file, '-v7').")),
    (b"\x93NUMPY", "", partial(_refuse, "one array with no name", "Save it with numpy.savez(file, y=y).")),
]
