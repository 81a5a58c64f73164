"""What the compiled program is given and returns. This file does not import JAX."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from dsl.backend.posterior.density import DensityCode

BLOCK = 4  # directions of the metric that are applied at once


class Plan(IntEnum):
    """The columns that follow the momentum in a row of input. Each row is one iteration."""

    LEAPFROGS = 0  # if 0, the row holds a position in place of a momentum, and the chain is put there
    JITTER = 1  # multiplies the step size
    LOG_UNIFORM = 2  # decides acceptance
    GAIN = 3  # how fast the step size adapts


class Control(IntEnum):
    ROWS = 0
    LOG_STEP = 1
    LONGEST_LOG_STEP = 2
    ACCEPTANCE = 3  # what the step size adapts towards
    SEED = 4


class Statistic(IntEnum):
    """The columns that follow the position and the gradient in a row of output."""

    LOG_DENSITY = 0
    ACCEPTANCE = 1
    OUTCOME = 2
    LOG_STEP = 3  # for the next iteration


class Outcome(IntEnum):
    REGULAR = 0
    WALL = 1  # the proposal had zero density
    DIVERGENT = 2  # the integrator lost the trajectory


class Tuning(NamedTuple):
    """The inverse metric is S (I + V' diag(stretch) V) S, where S is diag(scale) and V has unit rows."""

    scale: Any
    directions: Any  # (blocks, BLOCK, smooth)
    stretch: Any
    blocks: Any  # how many of them are in use
    widths: Any  # of the stepwise coordinates' slices
    settings: Any


class SweepArrays(NamedTuple):
    arrays: Any
    colours: Any
    owners: Any
    low: Any
    high: Any


@dataclass(frozen=True)
class Kernel:
    """All that decides the program's code, apart from the shapes of its arguments."""

    density: DensityCode
    sweep: DensityCode | None
    smooth: int
