"""Exact posteriors of one node, by sums over fine grids."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp


class Problem(NamedTuple):
    text: str  # the inside of the model block
    data: dict[str, Any]
    node: str
    values: np.ndarray  # increasing
    mass: np.ndarray  # the posterior probability of the cell around each value


def problem(text: str, data: dict[str, Any], node: str, values: np.ndarray, log_mass: np.ndarray) -> Problem:
    """`log_mass` has the node on its first axis, and is summed over any others."""
    log_mass = logsumexp(log_mass.reshape(len(values), -1), axis=1)
    return Problem(text, data, node, values, np.exp(log_mass - logsumexp(log_mass)))


def log_widths(grid: np.ndarray) -> np.ndarray:
    return np.log(np.gradient(grid))


def spread_grid(centre: float, fine: float, reach: float, points: int = 1500) -> np.ndarray:
    """Dense within `fine` of the centre, and ever sparser out to `reach`."""
    return centre + fine * np.sinh(np.linspace(-1, 1, points) * np.arcsinh(reach / fine))


def log_vague_gamma(log_value: np.ndarray, shape: float = 0.001, rate: float = 0.001) -> np.ndarray:
    """The density of the log of a gamma variable, up to a constant."""
    return shape * log_value - rate * np.exp(log_value)


def log_linear_evidence(x: np.ndarray, y: np.ndarray, noise: np.ndarray, prior: float) -> np.ndarray:
    """log p(y) for each noise precision, with the coefficients of x integrated out under dnorm(0, prior)."""
    u, s, _ = np.linalg.svd(x, full_matrices=False)
    along = u.T @ y
    rest = np.sum((y - u @ along) ** 2)
    variance = s**2 / prior + 1 / noise[:, None]
    return 0.5 * (
        (len(y) - len(s)) * np.log(noise) - noise * rest - (np.log(variance) + along**2 / variance).sum(1)
    )
