"""Draws as CODA files and as CSV, for R and for spreadsheets."""

import csv
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.writing import replacing

Columns = Mapping[str, np.ndarray]  # (chain, draw) under names such as `b[1,2]`
Trace = tuple[Sequence[int], np.ndarray]  # the numbers of some iterations, and (chain, draw) at them

_ROWS_AT_ONCE = 1000


def coda_paths(stem_or_folder: FilePath, chains: int) -> list[Path]:
    """`<stem>CODAindex.txt` and each `<stem>CODAchain<n>.txt`, which R's `read.openbugs(stem)` looks for.

    A folder is a path that exists as one or ends in a slash. A stem that ends in CODA is not given another.
    """
    stem = os.path.expanduser(stem_or_folder)
    stem = os.path.join(stem, "") if os.path.isdir(stem) else stem.removesuffix("CODA")
    return [Path(f"{stem}CODAindex.txt"), *(Path(f"{stem}CODAchain{n + 1}.txt") for n in range(chains))]


def write_coda(columns: Columns, stem_or_folder: FilePath, *, start: int = 1, thin: int = 1) -> list[Path]:
    """Write arrays of (chain, draw) at `coda_paths`. Iterations are numbered from `start`, `thin` apart."""
    chains, draws = _common_shape(columns)
    index, *chain_paths = coda_paths(stem_or_folder, chains)
    iterations = range(start, start + draws * thin, thin)
    write_coda_files({name: (iterations, values) for name, values in columns.items()}, index, chain_paths)
    return [index, *chain_paths]


def write_coda_files(
    traces: Mapping[str, Trace], index: Path, chains: Sequence[Path], *, tabs: bool = True
) -> None:
    """Write an index, and a file for each chain. Files named `...chainN.txt` replace a whole run.

    The index has tabs, as WinBUGS's does, or else spaces, as JAGS's does. Those also fill its lines to one
    length, without which matjags cannot read it under Octave.
    """
    with ExitStack() as stack:
        index_file, *chain_files = [stack.enter_context(replacing(path)) for path in (index, *chains)]
        written, rows = 0, []
        for name, (iterations, values) in traces.items():
            rows.append(f"{_as_coda_name(name)}\t{written + 1}\t{written + len(iterations)}")
            written += len(iterations)
            for file, chain in zip(chain_files, values, strict=True):
                lines = zip(iterations, r_numbers(chain), strict=True)
                file.writelines(f"{iteration} {number}\n" for iteration, number in lines)
        if not tabs:
            width = max(map(len, rows), default=0)
            rows = [row.replace("\t", " ").ljust(width) for row in rows]
        index_file.writelines(f"{row}\n" for row in rows)
    if chains:
        _remove_later_chains(chains[-1])


def _as_coda_name(name: str) -> str:
    """R splits a line at any space outside quotes, and has no one way to read a quote inside them."""
    if not re.search(r"""[\s"'#]""", name):
        return name
    return '"{}"'.format(" ".join(name.replace('"', "'").split()))


def _remove_later_chains(last: Path) -> None:
    """R reads chains for as long as it finds the next, and would take an earlier run's for this one's."""
    if not (found := re.fullmatch(r"(.*chain)([1-9]\d*)\.txt", last.name)):
        return
    for number in itertools.count(int(found[2]) + 1):
        if not (stale := last.with_name(f"{found[1]}{number}.txt")).is_file():
            return
        try:
            stale.unlink()
        except OSError as fault:
            raise Error(f"Cannot remove {stale}, a chain of an earlier run: {fault.strerror}") from None


def write_csv(columns: Columns, path: FilePath) -> Path:
    """Write a row for each draw. The first columns, `.chain` and `.iteration`, are no BUGS names."""
    chains, draws = _common_shape(columns)
    path = Path(path).expanduser()
    with replacing(path) as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow([".chain", ".iteration", *map(_as_text, columns)])
        for chain in range(chains):
            for first in range(0, draws, _ROWS_AT_ONCE):
                block = [
                    r_numbers(values[chain][first : first + _ROWS_AT_ONCE]) for values in columns.values()
                ]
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


def r_numbers(values: np.ndarray) -> list[str]:
    """Numbers in full, spelt as R reads them."""
    special = {"nan": "NA", "inf": "Inf", "-inf": "-Inf"}
    return [
        special.get(text) or text.removesuffix(".0") for text in map(repr, np.asarray(values, float).tolist())
    ]


def _as_text(heading: str) -> str:
    """Keep a spreadsheet from taking a heading for a formula."""
    return f"'{heading}" if re.match(r"[-+=@\s]", heading) else heading
