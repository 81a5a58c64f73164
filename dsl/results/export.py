"""Draws as CODA files and as CSV, for R and for spreadsheets."""

import csv
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.writing import replacing

Columns = Mapping[str, np.ndarray]

_ROWS_AT_ONCE = 1000


def write_coda(columns: Columns, stem_or_folder: FilePath, *, start: int = 1, thin: int = 1) -> list[Path]:
    """Write `<stem>index.txt` and a `<stem>chain<n>.txt` for each chain, and return them in that order.

    `columns` maps names such as `b[1,2]` to arrays (chain, draw). In a folder, which is a path that exists
    as one or ends in a slash, the stem is `CODA`. Iterations are numbered from `start`, `thin` apart.
    """
    chains, draws = _common_shape(columns)
    stem = os.path.expanduser(stem_or_folder)
    if stem.endswith(("/", os.sep)) or os.path.isdir(stem):
        stem = os.path.join(stem, "CODA")
    paths = [Path(f"{stem}index.txt"), *(Path(f"{stem}chain{chain + 1}.txt") for chain in range(chains))]
    iterations = range(start, start + draws * thin, thin)
    with ExitStack() as stack:
        index, *chain_files = [stack.enter_context(replacing(path)) for path in paths]
        rows = csv.writer(index, delimiter=" ", lineterminator="\n")
        for position, (name, values) in enumerate(columns.items()):
            rows.writerow([name, position * draws + 1, (position + 1) * draws])
            for file, chain in zip(chain_files, values, strict=True):
                file.writelines(
                    f"{step} {text}\n" for step, text in zip(iterations, _texts(chain), strict=True)
                )
    return paths


def write_csv(columns: Columns, path: FilePath) -> Path:
    """Write a row for each draw. The first columns, `.chain` and `.iteration`, are no BUGS names."""
    chains, draws = _common_shape(columns)
    path = Path(path).expanduser()
    with replacing(path) as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow([".chain", ".iteration", *map(_as_text, columns)])
        for chain in range(chains):
            for first in range(0, draws, _ROWS_AT_ONCE):
                block = [_texts(values[chain][first : first + _ROWS_AT_ONCE]) for values in columns.values()]
                for iteration, row in enumerate(zip(*block, strict=True), first + 1):
                    rows.writerow([chain + 1, iteration, *row])
    return path


def _common_shape(columns: Columns) -> tuple[int, ...]:
    shapes = {np.shape(values) for values in columns.values()}
    if not shapes:
        raise Error("There are no draws to write")
    if len(shapes) > 1 or len(next(iter(shapes))) != 2:
        raise Error(f"Every column must have the same shape (chain, draw), but there are {sorted(shapes)}")
    return shapes.pop()


def _texts(values: np.ndarray) -> list[str]:
    """Numbers in full, spelt as R reads them."""
    special = {"nan": "NA", "inf": "Inf", "-inf": "-Inf"}
    return [
        special.get(text) or text.removesuffix(".0") for text in map(repr, np.asarray(values, float).tolist())
    ]


def _as_text(heading: str) -> str:
    """Keep a spreadsheet from taking a heading for a formula."""
    return f"'{heading}" if re.match(r"[-+=@\s]", heading) else heading
