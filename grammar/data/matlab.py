"""MATLAB's .mat files, read by SciPy in a process of its own: a damaged file can crash its reader."""

import io
import json
import math
import os
import subprocess
import sys
from typing import Any

import numpy as np

from dsl.grammar import limits
from dsl.grammar.data.datafile import DataFile, merge
from dsl.grammar.data.objects import Named, from_entries, from_workspace
from dsl.grammar.errors import Error


def read_matlab(content: bytes, name: str) -> DataFile:
    child = subprocess.run(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", name],
        input=content,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    if child.returncode:
        raise ValueError(*child.stderr.decode(errors="replace").splitlines()[-1:])
    answer = io.BytesIO(child.stdout)
    header = json.loads(answer.readline())
    if "error" in header:
        raise Error(header["error"])
    values = {key: np.load(answer, allow_pickle=False) for key in header["names"]}
    numbers = DataFile(values, unusable=header["unusable"], name=name)
    return merge([numbers, from_entries(header["words"].items(), name)])


def serve() -> None:
    """The other process: a file comes in, and a line of JSON and the arrays go out."""
    answer = io.BytesIO()
    try:
        file = _read(sys.stdin.buffer.read(), sys.argv[1])
        words = {key: factor.words.tolist() for key, factor in file.unnumbered.items()}
        file = file.only(file.names - words.keys())
        header: dict[str, Any] = {"words": words, "names": list(file.values), "unusable": file.unusable}
        for array in file.values.values():
            np.save(answer, array)
    except Error as fault:
        header = {"error": str(fault)}
    sys.stdout.buffer.writelines([json.dumps(header).encode(), b"\n", answer.getvalue()])


def _read(content: bytes, name: str) -> DataFile:
    from scipy.io import loadmat, whosmat

    limits.ELEMENTS.check(sum(math.prod(shape) for _, shape, _ in whosmat(io.BytesIO(content))), name)
    saved = loadmat(io.BytesIO(content))
    return from_workspace([(key, _simplify(value)) for key, value in saved.items() if key[:2] != "__"], name)


def _simplify(value: Any) -> Any:
    """MATLAB has only matrices: one row or one column is a vector, and one element a scalar."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "U" and value.size <= 1:
        return "".join(value.ravel())
    if value.dtype.names and value.size == 1:
        return Named([(key, _simplify(value[key].item())) for key in value.dtype.names])
    if value.dtype.kind == "O" and value.ndim == 2 and 1 in value.shape:  # a cell array: ragged rows
        return [_simplify(cell) for cell in value.ravel()]
    return value.squeeze() if value.ndim == 2 else value
