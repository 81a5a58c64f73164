"""Find a large posterior's stiffest and slackest directions from its curvature, by block Lanczos.

With thousands of coordinates, a few hundred draws point only roughly along those directions, and a metric
that stretches a rough direction stretches the stiff ones with it. Differences of gradients give products with
the Hessian, free of sampling noise, and Lanczos's method needs few of them to find both ends of its spectrum.
"""

from collections.abc import Callable

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.backend.kernels.tuning import most_directions

BLOCK_SIZE, STEPS = 8, 40  # a block finds directions of equal curvature, and many steps find the slack ones
POINTS = 4  # the Hessian is averaged over so many draws, since at one it may have the wrong sign
NUDGE = 1e-4  # of a scale: small enough to be linear, and far above rounding error


def extreme_directions(
    gradients: Callable[[Floats], Floats], draws: Floats, scale: Floats, rng: np.random.Generator
) -> Floats:
    """Orthonormal columns, in units of the scale. `draws` are whole positions, one in each row."""
    smooth, points = len(scale), rng.choice(draws, POINTS)
    at_points = gradients(points).mean(axis=0)
    steps = min(STEPS, smooth // BLOCK_SIZE)
    basis, products = np.empty((2, steps * BLOCK_SIZE, smooth))
    block = rng.standard_normal((BLOCK_SIZE, smooth))
    for done in range(0, len(basis), BLOCK_SIZE):
        for _ in range(2):  # once leaves too much rounding error
            block = np.linalg.qr((block - (block @ basis[:done].T) @ basis[:done]).T)[0].T
        nudged = np.repeat(points[None], BLOCK_SIZE, axis=0)
        nudged[..., :smooth] += NUDGE * (block * scale)[:, None]
        slopes = gradients(nudged.reshape(-1, points.shape[1])).reshape(BLOCK_SIZE, POINTS, smooth)
        basis[done : done + BLOCK_SIZE] = block
        block = np.clip((at_points - slopes.mean(axis=1)) * scale / NUDGE, -1e12, 1e12)
        products[done : done + BLOCK_SIZE] = block
    projected = basis @ products.T
    curvatures, vectors = np.linalg.eigh(projected + projected.T)
    extremes = np.argsort(-np.abs(np.log(np.maximum(curvatures / 2, 1e-12))))
    return np.asarray(basis.T @ vectors[:, extremes[: most_directions(smooth)]])
