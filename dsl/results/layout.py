"""Arrays under BUGS's names as xarray datasets, in the layout that ArviZ reads."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dsl.grammar import ir

if TYPE_CHECKING:
    from dsl.fit import Fit

SAMPLES = ("chain", "draw")
DIMENSION = re.compile(r"(chain|draw|.*_dim_\d+)_*")  # a node with such a name gets one more underscore


def dataset(arrays: Mapping[str, np.ndarray], leading: tuple[str, ...] = ()) -> xr.Dataset:
    """Chains and draws count from 0, as in ArviZ, and subscripts from 1, as in BUGS."""
    variables = {}
    for name, array in arrays.items():
        dims = [*leading, *(f"{name}_dim_{axis}" for axis in range(array.ndim - len(leading)))]
        coords = {
            dim: np.arange(size) + (dim not in leading) for dim, size in zip(dims, array.shape, strict=True)
        }
        variables[f"{name}_" if DIMENSION.fullmatch(name) else name] = xr.DataArray(array, coords, dims)
    return xr.Dataset(variables)


def by_bugs_name(variables: xr.Dataset) -> dict[str, xr.DataArray]:
    """Undo `dataset`'s renaming."""
    named = {str(name): each for name, each in variables.data_vars.items()}
    return {name[:-1] if DIMENSION.fullmatch(name) else name: each for name, each in named.items()}


def used(values: Mapping[str, np.ndarray], program: ir.Program) -> dict[str, np.ndarray]:
    """The data that a model mentions. Other columns of a table can have any text for a name."""
    names = ir.names(*ir.expressions(program))
    return {name: each for name, each in values.items() if name in names}


def arviz_groups(fit: "Fit", names: Iterable[str]) -> dict[str, xr.Dataset]:
    bound = fit.model.bound
    observed = sorted({each.statement.target.name for each in fit.model.roles.observed})
    constants = {name: each for name, each in bound.data.values.items() if name not in bound.defined}
    return {
        "posterior": dataset({name: fit[name] for name in dict.fromkeys(names)}, SAMPLES),
        "sample_stats": dataset(fit.record.statistics, SAMPLES),
        "observed_data": dataset({name: bound.graph.value[bound.variables[name]] for name in observed}),
        "constant_data": dataset(used(constants, bound.program)),
    }
