"""Run a program on many draws, a batch at a time: in NumPy, or compiled where that repays the compiling."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dsl.backend.graph import ops
from dsl.backend.graph.instructions import Machine, Scan
from dsl.backend.graph.namespace import JAX
from dsl.backend.graph.program import BATCH_VALUES, Code, Program
from dsl.backend.graph.store import Floats, Op

# Rough costs, in units of one value computed by NumPy. Only their order of magnitude matters.
COST_OF_A_SPECIAL_FUNCTION = 10  # such as a log gamma, or a normal's tail
COST_OF_A_FORMULA = 100  # an operation of a distribution's own, such as the diffusion model's series
COST_OF_COMPILING = 3e8
COMPILED_BATCH_VALUES = 8 * BATCH_VALUES  # fused code keeps few of its intermediate values
MOST_COMPILED_ROWS = 256  # more gain nothing, and the last batch is padded to the full number
PRIMITIVES = {op for op in vars(ops).values() if isinstance(op, Op)}


def _operations(program: Program) -> list[tuple[Op, int]]:
    """Each operation, and the number of values that it computes."""
    found = []
    for step in program.code.steps:
        if isinstance(step, Scan):
            found += [(member.op, step.length * math.prod(member.shape)) for member in step.members]
        else:
            found.append((step.op, math.prod(step.shape)))
    return found


def cost_of(program: Program) -> int:
    """Of one run in NumPy. What is not plain arithmetic costs more than its one value."""

    def extra(op: Op) -> int:
        if op in (ops.PHI, ops.LOG_PHI, ops.LOG_GAMMA):
            return COST_OF_A_SPECIAL_FUNCTION
        return COST_OF_A_FORMULA * (
            op not in PRIMITIVES and not op.jumps and op.partials is not ops.LOG.partials
        )

    return program.values_per_run + sum(extra(op) * size for op, size in _operations(program))


def is_worth_compiling(program: Program, count: int) -> bool:
    if any(op.random for op, _ in _operations(program)):  # draws are made by NumPy's generators
        return False
    batches = math.ceil(count * program.values_per_run / BATCH_VALUES)
    return count * cost_of(program) + batches * program.overhead > COST_OF_COMPILING


def in_batches(
    program: Program, count: int, inputs: Sequence[Floats], planned: int | None = None
) -> Iterator[list[Floats]]:
    """The outputs for consecutive rows of the inputs. `planned` counts the rows of later calls too."""
    compiles = bool(inputs) and is_worth_compiling(program, planned or count)
    size = max(1, (COMPILED_BATCH_VALUES if compiles else BATCH_VALUES) // max(1, program.values_per_run))
    size = min(size, MOST_COMPILED_ROWS, planned or count) if compiles else size
    run = _compiled_runner(program, size) if compiles else None
    for start in range(0, count, size):
        rows = [values[start : start + size] for values in inputs]
        yield run(rows) if run else program.evaluate(min(size, count - start), rows)


def evaluate(
    program: Program, count: int, inputs: Sequence[Floats], rng: np.random.Generator | None = None
) -> list[Floats]:
    """As `program.evaluate`, by the quicker way."""
    if not is_worth_compiling(program, count):
        return program.evaluate(count, inputs, rng)
    results, start = [np.empty((count, *shape)) for shape in program.shapes], 0
    for batch in in_batches(program, count, inputs):
        stop = start + len(batch[0])
        for result, values in zip(results, batch, strict=True):
            result[start:stop] = values
        start = stop
    return results


def _compiled_runner(program: Program, size: int) -> Callable[[list[Floats]], list[Floats]]:
    import jax

    from dsl.backend.xla import own_settings

    function = _jitted(program.code)
    with own_settings():
        arrays = jax.device_put(program.arrays)

    def run(inputs: list[Floats]) -> list[Floats]:
        count = len(inputs[0])
        padded = np.minimum(np.arange(size), count - 1)  # so that one compiled shape serves every batch
        with own_settings():
            found = function(arrays, [values[padded] for values in inputs])
        pairs = zip(found, program.shapes, strict=True)
        outputs = [np.asarray(values)[:count].reshape(count, *shape) for values, shape in pairs]
        # Compiled code may leave NaN where BUGS has zero times infinity, so NumPy has the last word on those.
        is_undefined = np.any([np.isnan(values).reshape(count, -1).any(axis=1) for values in outputs], axis=0)
        if is_undefined.any():
            redone = program.evaluate(int(is_undefined.sum()), [values[is_undefined] for values in inputs])
            outputs = [values.copy() for values in outputs]
            for values, exact in zip(outputs, redone, strict=True):
                values[is_undefined] = exact
        return outputs

    return run


@lru_cache(maxsize=16)
def _jitted(code: Code) -> Callable[..., Any]:
    """A recurrence takes all draws at each step. All else is quicker a draw at a time, in the cache."""
    import jax

    def run(arrays: Any, inputs: Any) -> Any:
        return code.run(Machine(JAX, arrays, ()), inputs)

    if any(isinstance(step, Scan) for step in code.steps):
        return jax.jit(jax.vmap(run, (None, 0)))
    return jax.jit(lambda arrays, inputs: jax.lax.map(partial(run, arrays), inputs))
