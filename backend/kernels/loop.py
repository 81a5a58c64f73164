"""The one compiled program: a chunk of Hamiltonian iterations, with slice sweeps where they are needed.

Warm-up, sampling and the evaluation of gradients are all calls of it with different inputs. Its random
numbers are inputs too, which makes it quicker both to compile and to run.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.integrators import IntegratorState, velocity_verlet
from blackjax.mcmc.proposal import safe_energy_diff
from blackjax.mcmc.trajectory import hmc_energy, static_integration
from jax import Array, lax

from dsl.backend.graph.fast_math import apart
from dsl.backend.graph.instructions import Machine
from dsl.backend.graph.namespace import JAX
from dsl.backend.kernels.protocol import Control, Kernel, Outcome, Plan, Statistic, SweepArrays
from dsl.backend.kernels.slicing import sweep

DIVERGENT_ENERGY = 20.0  # a step of the usual size loses far less, except where the curvature is far higher
RUNAWAY_ENERGY = 1000.0
WALL_PENALTY = 0.1  # a smaller step seldom avoids a wall, so meeting one counts as only this far off target


def run_chunk(kernel: Kernel, rows: Array, packed_control: Array, data: Array) -> Array:
    smooth, size = kernel.smooth, kernel.size
    control, arrays = Control(*kernel.control.unpack(packed_control)), kernel.data.unpack(data)
    arrays, others = arrays[: kernel.density_arrays], arrays[kernel.density_arrays :]

    def sums(moving: Array, stepwise: Array) -> tuple[Array, Array]:
        position = jnp.concatenate([moving, stepwise]) if smooth < size else moving
        terms, walls = kernel.density.terms(Machine(JAX, arrays, ()), [position, control.settings])
        return _total(terms), _total(walls)

    @apart
    def log_density(moving: Array, stepwise: Array) -> Array:
        value = jnp.add(*sums(moving, stepwise))
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    @jax.jit  # traced once, however often it is used
    def gradient(moving: Array, stepwise: Array) -> Array:
        slope = jax.grad(lambda at: sums(at, stepwise)[0])(moving)
        return jnp.where(jnp.isfinite(slope), slope, 0.0)  # any finite force leaves the sampler exact

    passes = 2 if kernel.sweep and smooth else 1

    def iterate(turn: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        """With two passes, the first sweeps and then takes a step of size 0, which renews the gradient."""
        position, value, slope, log_step, output = carry
        i, first = lax.div(turn, np.int32(passes)), lax.rem(turn, np.int32(passes)) == 0
        row = lax.dynamic_index_in_dim(rows, i, keepdims=False, allow_negative_indices=False)
        plan = row[size:]
        placed = plan[Plan.LEAPFROGS] == 0
        position = jnp.where(placed, row[:size], position)
        if kernel.sweep:
            key = jax.random.fold_in(jax.random.key(control.seed), i)
            swept = SweepArrays._make([*others[:4], others[4:]])
            position = sweep(kernel.sweep, swept, control, key, position, control.sweeping & first & ~placed)
            if smooth:
                plan = jnp.where(first, 0.0, plan)
                placed |= first
            else:
                value = log_density(position[:0], position)
        moving, stepwise = position[:smooth], position[smooth:]
        acceptance, outcome = jnp.ones(()), jnp.zeros(())
        if smooth:
            step = jnp.where(placed, 0.0, jnp.exp(log_step) * plan[Plan.JITTER])
            start = IntegratorState(moving, jnp.where(placed, 0.0, row[:smooth]), value, slope)
            kinetic = _with_gradient(partial(_kinetic_energy, control))
            # Only the gradient moves a trajectory, so the density itself waits until the end.
            force = _with_gradient(lambda at: (jnp.zeros(()), gradient(at, stepwise)))
            count = jnp.maximum(plan[Plan.LEAPFROGS], 1).astype("int32")
            end = static_integration(velocity_verlet(force, kinetic))(start, step, count)
            end = end._replace(logdensity=log_density(end.position, stepwise))
            energy = hmc_energy(kinetic)
            change = safe_energy_diff(energy(start), energy(end))
            accepted = placed | (plan[Plan.LOG_UNIFORM] < change)
            wall = (end.logdensity == -jnp.inf) & (kinetic(end.momentum) < RUNAWAY_ENERGY + smooth)
            outcome = jnp.where(
                wall, Outcome.WALL * 1.0, jnp.where(change < -DIVERGENT_ENERGY, Outcome.DIVERGENT * 1.0, 0.0)
            )
            acceptance = jnp.exp(jnp.minimum(change, 0.0))
            error = jnp.where(wall, -WALL_PENALTY, acceptance - control.acceptance)
            log_step = jnp.minimum(log_step + plan[Plan.GAIN] * error, control.longest_log_step)
            moving, value, slope = (jnp.where(accepted, end[field], start[field]) for field in (0, 2, 3))
            position = jnp.concatenate([moving, stepwise])
        record = jnp.concatenate([position, slope, jnp.stack([value, acceptance, outcome, log_step])])
        return (
            position,
            value,
            slope,
            log_step,
            lax.dynamic_update_index_in_dim(output, record, i, 0, allow_negative_indices=False),
        )

    # Filled with the data's leading zero, since XLA aborts on a single kernel with an unused argument.
    output = jnp.full((len(rows), size + smooth + len(Statistic)), data[0])
    carry = jnp.zeros(size), jnp.zeros(()), jnp.zeros(smooth), control.log_step, output
    return lax.fori_loop(0, passes * control.rows, iterate, carry)[-1]


def _total(terms: list[Array]) -> Array:
    return sum((each.sum() for each in terms), jnp.zeros(()))


def _with_gradient(value_and_gradient: Callable[[Array], tuple[Array, Array]]) -> Callable[..., Array]:
    function = jax.custom_vjp(lambda at: value_and_gradient(at)[0])
    function.defvjp(value_and_gradient, lambda slope, cotangent: (cotangent * slope,))
    return lambda at, position=None: function(at)  # BlackJAX offers a metric the position too


def _kinetic_energy(control: Control, momentum: Array) -> tuple[Array, Array]:
    """The energy and the velocity. The metric's cost follows the number of directions in use."""
    scaled = control.scale * momentum

    def add_block(block: Array, velocity: Array) -> Array:
        directions, stretch = (
            each.at[block].get(wrap_negative_indices=False) for each in (control.directions, control.stretch)
        )
        amounts = stretch * (directions @ scaled)
        return sum((amounts[k] * directions[k] for k in range(len(directions))), velocity)

    velocity = control.scale * lax.fori_loop(0, control.blocks, add_block, scaled)
    return 0.5 * (momentum * velocity).sum(), velocity
