"""Integrate a model's joint density over some unknowns by brute force, knowing nothing of conjugacy.

Unknowns on the real line are taken together, and the log density must be a quadratic in them. The others
are taken one at a time on a grid, and must be independent. Both assumptions are checked.
"""

import numpy as np
from scipy import special

from dsl.backend.graph.program import Program
from dsl.backend.graph.store import joined

GRID, WIDTH = np.linspace(-60, 30, 901, retstep=True)  # of a log or logit; the trapezoid rule is exact here


class Quadrature:
    def __init__(self, model, cells):
        graph, roles = model.bound.graph.fork(), model.roles
        self.unknowns, self.names = roles.unknowns(graph), model.bound.names(cells)
        self.order = model.bound.names(self.unknowns)
        terms = [factor.log_density(graph).ids for factor in (*roles.observed, *roles.sampled)]
        self.program = Program(graph, [joined(terms)], [self.unknowns])
        column = {cell: place for place, cell in enumerate(self.unknowns.tolist())}
        self.real, self.positive, self.chances, self.simplexes = [], [], [], []
        for factor in roles.sampled:
            for row in factor.x.reshape(len(factor), -1):
                if columns := [column[cell] for cell in row[np.isin(row, cells)].tolist()]:
                    kinds = {
                        "dbeta": self.chances,
                        "dunif": self.chances,
                        "dgamma": self.positive,
                        "dexp": self.positive,
                    }
                    if factor.distribution.name == "ddirch":
                        self.simplexes.append(columns)
                    else:
                        kinds.get(factor.distribution.name, self.real).extend(columns)
        self.size = len(cells) - len(self.simplexes)

    def _placed(self, free, others):
        """Every unknown at each row of free coordinates, and the log Jacobians."""
        values, coordinates = np.tile(others, (len(free), 1)), iter(free.T)
        log_jacobian = np.zeros(len(free))
        for column in self.real:
            values[:, column] = next(coordinates)
        for column in self.positive:
            log_jacobian += (log := next(coordinates))
            values[:, column] = np.exp(log)
        for columns in [*([column, None] for column in self.chances), *self.simplexes]:
            left = 1.0
            for column in columns[:-1]:
                logit = next(coordinates)
                values[:, column], left = left * special.expit(logit), left * special.expit(-logit)
                log_jacobian += np.log(values[:, column]) + special.log_expit(-logit)
            if columns[-1] is not None:
                values[:, columns[-1]] = left
        return values, log_jacobian

    def anchor(self):
        """A possible value of the integrated unknowns, by name."""
        values = self._placed(np.zeros((1, self.size)), np.zeros(len(self.order)))[0][0]
        return {name: value for name, value in zip(self.order, values, strict=True) if name in self.names}

    def log_width(self, given):
        """The log of the integral, less the log density at the anchor."""
        others = np.array([given.get(name, 0.0) for name in self.order])

        def log_density(free):
            """On the free coordinates, relative to the anchor's density on its own scale."""
            values, log_jacobian = self._placed(np.vstack([np.zeros(self.size), free]), others)
            (terms,) = self.program.evaluate(len(values), [values])
            return np.nan_to_num((terms[1:] - terms[0]).sum(axis=1), nan=-np.inf) + log_jacobian[1:]

        count, axes, origin = len(self.real), np.eye(self.size), log_density(np.zeros(self.size))[0]
        up, down = log_density(axes[:count]) - origin, log_density(-axes[:count]) - origin
        both = log_density((axes[:count, None] + axes[:count]).reshape(-1, self.size)) - origin
        slope, precision = (up - down) / 2, up[:, None] + up - both.reshape(count, count)
        total = origin + 0.5 * (
            slope @ np.linalg.solve(precision, slope) - np.linalg.slogdet(precision / (2 * np.pi))[1]
        )
        for axis in axes[count:]:
            total += special.logsumexp(log_density(GRID[:, None] * axis) - origin) + np.log(WIDTH)

        point = np.cos(np.arange(self.size))
        apart = slope @ point[:count] - 0.5 * point[:count] @ precision @ point[:count]
        apart += (log_density((point * axes)[count:]) - origin).sum()
        np.testing.assert_allclose(log_density(point)[0] - origin, apart, rtol=1e-6, atol=1e-6)
        return total
