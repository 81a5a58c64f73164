"""The table of means, intervals and diagnostics, and how it is rounded for reading."""

import math
from dataclasses import dataclass
from html import escape
from numbers import Real

import numpy as np
import pandas as pd

from dsl.backend.adaptation.diagnostics import diagnose, in_batches, mean_ess, sorted_quantile
from dsl.backend.graph.store import Floats
from dsl.grammar.errors import Error

USUAL_DECIMALS = 3
MOST_DECIMALS = 7  # past this, a row is written with exponents
LARGEST_PLAIN = 1e9
WITH_EXPONENT = f".{USUAL_DECIMALS}e"
WIDE_SD = 1000  # a row with such a spread needs no decimals
FIXED_DECIMALS = {"ess_bulk": 0, "ess_tail": 0, "r_hat": 3, "p": 3}


@dataclass(frozen=True)
class Columns:
    """What a summary is asked to show."""

    interval: float = 0.95
    hdi: bool = False
    above: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.interval, Real) or not 0 < self.interval < 1:
            raise Error(f"interval must be a share between 0 and 1, such as 0.95, not {self.interval!r}")
        if not isinstance(self.hdi, bool | np.bool_):
            hint = "Give the width apart, as in summary(interval=0.89, hdi=True)."
            raise Error(f"hdi must be True or False, not {self.hdi!r}", hint=hint)
        if self.above is not None and (isinstance(self.above, bool) or not isinstance(self.above, Real)):
            raise Error(f"above must be a number, such as 0, not {self.above!r}")

    def of(self, draws: Floats) -> dict[str, Floats]:
        """Each column, for an array of (chain, draw, element)."""
        batches = in_batches(self._of_batch, draws)
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def _of_batch(self, draws: Floats) -> dict[str, Floats]:
        count = draws.shape[0] * draws.shape[1]
        ordered = np.sort(draws.transpose(2, 0, 1).reshape(-1, count), axis=1)
        table = {"mean": ordered.mean(axis=1), "sd": ordered.std(axis=1, ddof=int(count > 1))}
        if self.hdi:
            low, high = _shortest_interval(ordered, self.interval)
            stem = f"hdi{100 * self.interval:g}"
            table |= {f"{stem}_low": low, "50%": sorted_quantile(ordered, 0.5), f"{stem}_high": high}
        else:
            tail = (1 - self.interval) / 2
            table |= {f"{100 * share:g}%": sorted_quantile(ordered, share) for share in (tail, 0.5, 1 - tail)}
        if self.above is not None:
            table[f"P(>{self.above:g})"] = (ordered > self.above).mean(axis=1)
        has_nan = np.isnan(ordered[:, -1])  # sorting puts them last
        table = {name: np.where(has_nan, np.nan, column) for name, column in table.items()}
        table["mcse"] = table["sd"] / np.sqrt(mean_ess(draws))
        diagnostics = diagnose(draws)
        return table | {name: getattr(diagnostics, name) for name in ("ess_bulk", "ess_tail", "r_hat")}


def _shortest_interval(ordered: Floats, share: float) -> tuple[Floats, Floats]:
    """The highest-density interval of sorted rows, if they have one mode (Chen and Shao, 1999)."""
    steps = math.floor(share * ordered.shape[1])
    widths = ordered[:, steps:] - ordered[:, : ordered.shape[1] - steps]
    rows, starts = np.arange(len(ordered)), np.nan_to_num(widths, nan=np.inf).argmin(axis=1)
    return ordered[rows, starts], ordered[rows, starts + steps]


class Summary(pd.DataFrame):
    """A DataFrame that keeps every digit, and prints them rounded."""

    def __repr__(self) -> str:
        table = as_text(self).to_string(
            max_rows=pd.get_option("display.max_rows"), show_dimensions="truncate"
        )
        return f"{table}\n{self.attrs.get('note', '')}".rstrip()

    def _repr_html_(self) -> str | None:
        table, note = as_text(self)._repr_html_(), self.attrs.get("note")
        return f"{table}<p>{escape(note)}</p>" if table and note else table


def as_text(summary: pd.DataFrame) -> pd.DataFrame:
    """All of a row's estimates get the same decimals, and most rows the same three."""
    spreads = summary.get("sd", summary.get("predicted", pd.Series(1.0, summary.index)).abs())
    centres = summary.get("mean", spreads)
    row_formats = [_row_format(centre, spread) for centre, spread in zip(centres, spreads, strict=True)]
    text = {}
    for name, column in summary.items():
        if not pd.api.types.is_float_dtype(column):
            text[name] = column.tolist()
            continue
        decimals = USUAL_DECIMALS if str(name).startswith("P(") else FIXED_DECIMALS.get(str(name))
        formats = row_formats if decimals is None else [f".{decimals}f"] * len(column)
        pairs = zip(column.tolist(), formats, strict=True)
        text[name] = [_written(value, spec) for value, spec in pairs]
    return pd.DataFrame(text, summary.index)


def _written(value: float, spec: str) -> str:
    """A huge value gets an exponent whatever its row, whose spread may have overflowed or be undefined."""
    if math.isnan(value):
        return "-"
    return format(value, f"z{spec if abs(value) < LARGEST_PLAIN else WITH_EXPONENT}")


def _row_format(centre: float, spread: float) -> str:
    """Enough decimals for two digits of the spread, or of the value if it is fixed."""
    scale = spread if spread > 0 else abs(centre)
    if scale == math.inf:
        return WITH_EXPONENT
    if not scale > 0:
        return f".{USUAL_DECIMALS}f"
    decimals = 0 if scale >= WIDE_SD else max(USUAL_DECIMALS, 1 - math.floor(math.log10(scale)))
    is_plain = decimals <= MOST_DECIMALS and max(scale, abs(centre)) < LARGEST_PLAIN
    return f".{decimals}f" if is_plain else WITH_EXPONENT
