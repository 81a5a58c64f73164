"""A summary as people read it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

FORMATS = {"label": "{}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}", "mcse": "{:.2g}"}


def as_text(summary: "pd.DataFrame") -> "pd.DataFrame":
    def formatted(column: "pd.Series") -> "pd.Series":
        return column.map(FORMATS.get(str(column.name), "{:.4g}").format).where(column.notna(), "-")

    return summary.apply(formatted)
