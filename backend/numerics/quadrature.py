"""Gauss-Legendre rules. Their nodes run along a new first axis, so that the data's long axis stays last."""

from functools import cache
from typing import Any

import numpy as np


def on_first_axis(values: Any, rank: int) -> Any:
    """A vector shaped to broadcast across arrays that have `rank` axes."""
    return np.reshape(values, (-1,) + (1,) * rank)


@cache
def gauss_legendre(count: int, rank: int = 0) -> tuple[Any, Any]:
    """Nodes between 0 and 1, and the logs of weights that sum to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return on_first_axis((nodes + 1) / 2, rank), on_first_axis(np.log(weights / 2), rank)
