"""The von Mises distribution, of angles from 0 to 2 pi as in the JAGS module jags-vonmises."""

import math

from dsl.backend.distributions.family import REAL, Domain, family
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import square

SINE = Op("sine", lambda xp, x: xp.sin(x))
WRAPPED = Op("wrapped_angle", lambda xp, x: x % math.tau, range=(0, math.tau))
LOG_SCALED_BESSEL = Op(  # log I0(kappa) - kappa
    "log_i0e",
    lambda xp, kappa: xp.log(xp.i0e(kappa)),
    partials=lambda xp, kappa: (xp.i1e(kappa) / xp.i0e(kappa) - 1,),
)


def _density(x: Cells, mu: Cells, kappa: Cells) -> Cells:
    """cos(d) - 1 is written -2 sin(d / 2)^2, which keeps its digits however large kappa is."""
    constant = apply(LOG_SCALED_BESSEL, kappa) + math.log(math.tau)
    return -2 * kappa * square(apply(SINE, 0.5 * (x - mu))) - constant


VON_MISES = family(
    "dvonmises",
    {"mu": REAL, "kappa": Domain("a concentration that is not negative", 0)},
    _density,
    lambda rng, shape, mu, kappa: (mu + rng.vonmises(0, kappa, shape)) % math.tau,
    support=lambda mu, kappa: (0.0, math.tau),
)

TABLE = [VON_MISES]
