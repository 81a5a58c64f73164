"""What the compiled program is given and returns. This file does not import JAX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from dsl.backend.lowering.density import DensityCode

BLOCK = 4  # directions of the metric that are applied at once


class Plan(IntEnum):
    """The columns that follow the momentum in a row of input. Each row is one iteration."""

    LEAPFROGS = 0  # if 0, the row holds a position in place of a momentum, and the chain is put there
    JITTER = 1  # multiplies the step size
    LOG_UNIFORM = 2  # decides acceptance
    GAIN = 3  # how fast the step size adapts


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


class Control(NamedTuple):
    """What may change from one call to the next."""

    rows: Any
    log_step: Any
    longest_log_step: Any
    acceptance: Any  # what the step size adapts towards
    seed: Any
    sweeping: Any
    # The inverse metric is S (I + V' diag(stretch) V) S, where S is diag(scale) and V has unit rows.
    scale: Any
    directions: Any  # (blocks, BLOCK, smooth)
    stretch: Any
    blocks: Any  # how many of them are in use
    widths: Any  # of the stepwise coordinates' slices
    settings: Any


class SweepArrays(NamedTuple):
    colours: Any
    owners: Any
    low: Any
    high: Any
    arrays: Any


@dataclass(frozen=True)
class Packing:
    """Many arrays travel as one, since each argument of a call costs time."""

    kinds: tuple[tuple[tuple[int, ...], str], ...]

    @classmethod
    def of(cls, arrays: Sequence[Any]) -> "Packing":
        return cls(tuple((np.shape(each), np.asarray(each).dtype.name) for each in arrays))

    @staticmethod
    def pack(arrays: Sequence[Any]) -> np.ndarray:
        return np.concatenate([np.zeros(1), *arrays], axis=None, dtype=float)  # never empty

    @property
    def length(self) -> int:
        return 1 + sum(math.prod(shape) for shape, _ in self.kinds)

    def unpack(self, packed: Any) -> list[Any]:
        arrays, start = [], 1
        for shape, kind in self.kinds:
            arrays.append(packed[start : (start := start + math.prod(shape))].reshape(shape).astype(kind))
        return arrays


@dataclass(frozen=True)
class Kernel:
    """All that decides the program's code."""

    density: DensityCode
    sweep: DensityCode | None
    rows: int
    size: int
    smooth: int
    control: Packing
    data: Packing  # the density's arrays, then the sweep's
    density_arrays: int
