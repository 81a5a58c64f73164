"""Ways to evaluate a formula on cells: by constant folding, and as a JAX program with its gradient."""

import jax
import numpy as np

from dsl.backend.graph.cells import Cells
from dsl.backend.graph.namespace import JAX
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Graph
from dsl.grammar import ir
from dsl.grammar.errors import Source, Span

QUICK = {"xla_backend_optimization_level": 0}


def call(name, count):
    span = Span(Source("model.bug", f"{name}()"), 0, len(name))
    return ir.Call(name, (ir.Number(1, span=span),) * count, span=span)


def constants(*arrays):
    graph = Graph()
    return [Cells(graph, graph.constants(np.asarray(each, float))) for each in arrays]


def fold(formula, *arrays):
    return formula(*constants(*arrays)).value


def program(formula, arrays, fixed=()):
    """The formula's program, and its inputs: the arguments whose positions are not in `fixed`."""
    graph, arrays = Graph(), [np.asarray(each, float) for each in arrays]
    cells = [
        Cells(graph, graph.constants(each) if i in fixed else graph.leaves(each.shape))
        for i, each in enumerate(arrays)
    ]
    free = [i for i in range(len(arrays)) if i not in fixed]
    built = Program(graph, [formula(*cells).ids], [cells[i].ids for i in free])
    return built, [arrays[i] for i in free]


def trace(formula, *arrays, fixed=()):
    """The value under JAX, and the gradient of its sum in each argument that is not fixed."""
    built, inputs = program(formula, arrays, fixed)

    def total(inputs):
        (value,) = built.run(JAX, [each.ravel() for each in inputs])
        return value.sum(), value

    with jax.enable_x64():
        compiled = jax.jit(jax.grad(total, has_aux=True)).lower(inputs).compile(QUICK)
        gradients, value = compiled(inputs)
    return np.asarray(value), [np.asarray(each) for each in gradients]


def slope(function, step):
    """The derivative at zero, from five points."""
    return (8 * (function(step) - function(-step)) - (function(2 * step) - function(-2 * step))) / (12 * step)


def failures(distribution, x, *parameters):
    """The texts of the conditions that one row of values breaks."""
    cells = constants(*([each] for each in (x, *parameters)))
    found = set()
    for low, high, text, strict in distribution.conditions(*cells):
        low, high = cells[0].lift(low).value, cells[0].lift(high).value
        if not (low < high if strict else low <= high).all():
            found.add(text)
    return found
