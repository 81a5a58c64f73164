"""The graph's building blocks: index layouts, cones and scans."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply, distinct_rows
from dsl.backend.graph.cone import Cone, longest_paths, on_cycles, strong_components
from dsl.backend.graph.instructions import Scan
from dsl.backend.graph.layout import as_strided, common_grid, grid_cuts, ragged_ranges, squeeze_repeats
from dsl.backend.graph.namespace import JAX
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Graph

quick = settings(max_examples=60, derandomize=True, deadline=None)
generators = st.integers(0, 2**32).map(np.random.default_rng)


def test_ragged_ranges():
    runs, places = ragged_ranges(np.array([2, 0, 3]))
    assert (runs.tolist(), places.tolist()) == ([0, 0, 2, 2, 2], [0, 1, 0, 1, 2])


def test_grids_are_found_in_flat_indices():
    person, item = np.divmod(np.arange(12), 4)
    assert grid_cuts(person) == grid_cuts(item) == [4]
    assert common_grid(12, [4, 3, 2]) == (3, 2, 2)
    assert squeeze_repeats(item.reshape(3, 4)).tolist() == [[0, 1, 2, 3]]


@quick
@given(generators)
def test_strided_reads_equal_gathers(rng):
    shape = rng.integers(1, 6, 3)
    size = math.prod(shape)
    window = tuple(slice(rng.integers(length), None, rng.integers(1, 3)) for length in shape)
    index = np.arange(size).reshape(shape)[window].transpose(rng.permutation(3))
    flat = rng.normal(size=(2, size))
    for each in (index, rng.permuted(index), np.arange(size).reshape(shape).T):
        if strided := as_strided(each, size):
            assert np.array_equal(strided.take(flat).reshape(2, *each.shape), flat[:, each])
    assert strided, "a transpose needs no gather"


@quick
@given(generators)
def test_distinct_rows(rng):
    rows = rng.integers(0, 3, (rng.integers(1, 12), 2))
    first, inverse = distinct_rows(rows)
    assert rows[first].tolist() == [list(each) for each in dict.fromkeys(map(tuple, rows.tolist()))]
    assert np.array_equal(rows[first][inverse], rows)


def test_components_come_after_what_they_need():
    needs = {"a": "bd", "b": "c", "c": "bd", "d": ""}
    assert [set(each) for each in strong_components("a", needs.get)] == [{"d"}, {"b", "c"}, {"a"}]


def test_paths_and_cycles():
    tails, heads = np.array([[0, 1, 0, 2, 3, 4, 4], [1, 2, 2, 3, 4, 3, 5]])
    assert longest_paths(6, tails, heads, np.ones(7, int)).tolist() == [0, 1, 2, -1, -1, -1]
    assert np.flatnonzero(on_cycles(6, tails, heads) >= 0).tolist() == [3, 4]


def test_constants_are_folded_and_equal_work_is_shared():
    graph = Graph()
    x, data = Cells(graph, graph.leaves((1,))), Cells(graph, graph.constants([1.0, 2.0]))
    assert (data * 3).value.tolist() == [3, 6] and not graph.nodes
    assert np.array_equal((x[[0, 0]] + 1).ids, (x + 1).ids.repeat(2)) and len(graph.nodes) == 1


class Tangle:
    """x[i] = w[i] + a[first[i]] * a[second[i]] / 4, where `a` joins the inputs and x in any acyclic way."""

    def __init__(self, rng, inputs=3, count=9):
        self.order, self.inputs = rng.permutation(count), inputs
        earlier = [
            np.append(np.arange(inputs), inputs + self.order[:step]) for step in np.argsort(self.order)
        ]
        self.first, self.second = (np.array([rng.choice(each) for each in earlier]) for _ in range(2))
        self.graph = graph = Graph()
        self.w, self.cells = rng.normal(size=count), Cells(graph, graph.leaves((inputs + count,)))
        values = self.w + self.cells[self.first] * self.cells[self.second] / 4
        graph.connect(self.cells.ids[inputs:], values.ids)

    def slowly(self, given):
        values = np.append(given, np.zeros(len(self.w)))
        for i in self.order:
            values[self.inputs + i] = self.w[i] + values[self.first[i]] * values[self.second[i]] / 4
        return values

    def dependence(self):
        """Whether each element depends on each other one."""
        reads = np.eye(len(self.cells), dtype=bool)
        for i in self.order:
            reads[self.inputs + i] |= reads[self.first[i]] | reads[self.second[i]]
        return reads

    def program(self, chosen):
        return Program(self.graph, [self.cells.ids[chosen]], [self.cells.ids[: self.inputs]])


@quick
@given(generators)
def test_any_recurrence_is_evaluated_in_order(rng):
    tangle, given, chosen = Tangle(rng), rng.normal(size=(2, 3)), rng.integers(0, 12, 4)
    expected = [tangle.slowly(each)[chosen] for each in given]
    np.testing.assert_allclose(tangle.program(chosen).evaluate(2, [given])[0], expected)


@pytest.mark.parametrize("seed", range(3))
def test_traced_recurrences_have_the_right_gradient(seed):
    tangle, at = Tangle(np.random.default_rng(seed)), np.array([0.3, -0.7, 1.1])
    program = tangle.program(slice(None))
    assert any(isinstance(step, Scan) for step in program.code.steps)
    with jax.enable_x64():
        slope = jax.jit(jax.grad(lambda x: program.run(JAX, [x])[0].sum()))(at)
    expected = [
        (tangle.slowly(at + step) - tangle.slowly(at - step)).sum() / 2e-6 for step in 1e-6 * np.eye(3)
    ]
    np.testing.assert_allclose(slope, expected, atol=1e-6)


@quick
@given(generators)
def test_cones_are_exact_to_the_element(rng):
    tangle, one = Tangle(rng), rng.integers(12)
    graph, cells, reads = tangle.graph, tangle.cells.resolved, tangle.dependence()
    cone = Cone(graph, [cells])
    assert np.array_equal(Cone(graph, [cells[[one]]]).reached[cells], reads[one])
    assert np.array_equal(cone.descendants(graph.mask(cells[[one]]))[cells], reads[:, one])
    pairs = set(zip(*cone.influence(cells[:3], 10_000), strict=True))
    assert [[(cell, k) in pairs for k in range(3)] for cell in cells] == reads[:, :3].tolist()
    assert not cone.cycles()


def test_a_true_cycle_is_found():
    graph = Graph()
    x = Cells(graph, graph.leaves((4,)))
    graph.connect(x.ids[1:], apply(ops.EXP, x[[0, 3, 2]]).ids)
    (cycle,) = Cone(graph, [x.ids]).cycles()
    assert set(cycle) == set(x.resolved[2:])
