"""A result as xarray datasets, in the groups that ArviZ reads."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from dsl.backend.binding.rows import element_name
from dsl.backend.graph.store import Floats, Ids
from dsl.grammar.errors import Error
from dsl.results.nodes import Selection
from dsl.results.plates import SAMPLES, Plate, own_plates
from dsl.results.predictions import Predictions
from dsl.results.result import Result, note_on

BUGS_NAME = "bugs_name"  # the attribute of an array that could not keep its name
MOST_UNASKED_VALUES = 50_000_000  # 400 MB; a larger group of observations by draws has to be asked for


def labelled(values: np.ndarray, plates: Sequence[Plate]) -> xr.DataArray:
    """Axes before the plates' are chain and draw. They count from 0, as in ArviZ, and subscripts from 1."""
    leading = SAMPLES[: values.ndim - len(plates)]
    coords = {name: np.arange(length) for name, length in zip(leading, values.shape, strict=False)}
    coords |= {plate.name: _coordinates(plate) for plate in plates}
    return xr.DataArray(values, coords, list(coords))


def _coordinates(plate: Plate) -> np.ndarray:
    positions = np.arange(plate.length)
    return np.array([plate.title(position) for position in positions]) if plate.labels else positions + 1


def dataset(arrays: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """An array that is called like a dimension gets an underscore, and a slash cannot be in a name."""
    dimensions = {dimension for array in arrays.values() for dimension in array.dims}
    variables = {}
    for name, array in arrays.items():
        allowed = name.replace("/", "\N{DIVISION SLASH}")
        while allowed in dimensions or (allowed != name and allowed in arrays):
            allowed += "_"
        variables[allowed] = array if allowed == name else array.assign_attrs({BUGS_NAME: name})
    return xr.Dataset(variables)


def plain_dataset(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Of arrays that share no axes."""
    return dataset({name: labelled(array, own_plates(name, array.shape)) for name, array in arrays.items()})


def draws_dataset(result: Result, keys: Iterable[str]) -> xr.Dataset:
    """The whole of each variable that these names are part of, and each expression's value."""
    wholes = {selection.name: selection.all() for selection in map(result.nodes.find, keys)}
    return dataset({name: labelled(result.read(whole), whole.plates) for name, whole in wholes.items()})


def gaps(result: Result) -> dict[str, Selection]:
    """The missing elements of each outcome that is mostly observed.

    One gap in a million observations must not bring them all into the posterior, once for every draw.
    """
    found = {}
    for name in result.nodes.observed:
        whole = result.nodes.find(name)
        missing = np.flatnonzero(~whole.bound.graph.known[whole.cells])
        if 0 < missing.size <= whole.places.size / 2:
            found[name] = whole.take(missing)
    return found


def fixed_groups(result: Result) -> dict[str, xr.Dataset]:
    """The sampler's statistics and the data."""
    nodes = result.nodes
    given = {name: values for name, values in nodes.data.items() if name not in nodes.bound.defined}
    observed = {whole.name: whole for whole in map(nodes.find, sorted(nodes.observed))}
    return {
        "sample_stats": dataset(
            {name: labelled(values, ()) for name, values in result.record.statistics.items()}
        ),
        "observed_data": dataset(
            {name: labelled(whole.fixed_values, whole.plates) for name, whole in observed.items()}
        ),
        "constant_data": dataset(
            {name: labelled(values, nodes.plates_for(name, values.shape)) for name, values in given.items()}
        ),
    }


def fit_tree(result: Result, log_likelihood: bool | None, posterior_predictive: bool | None) -> xr.DataTree:
    """A group that is neither asked for nor declined is there if it can be had at a modest size."""
    if result.left_out:
        warnings.warn(note_on(result.left_out), stacklevel=3)
    groups = {"posterior": _posterior(result), **fixed_groups(result)}
    observations = sum(factor.x.size for factor in result.roles.observed + result.roles.censored)
    predictions = Predictions(result)
    makers: list[tuple[str, bool | None, Callable[[Result, Predictions], xr.Dataset]]] = [
        ("log_likelihood", log_likelihood, _log_likelihood),
        ("posterior_predictive", posterior_predictive, _posterior_predictive),
    ]
    for name, wanted, make in makers:
        if wanted:
            groups[name] = make(result, predictions)
        elif wanted is None and observations:
            try:
                _check_modest(name, observations * math.prod(result.shape))
                groups[name] = make(result, predictions)
            except Error as fault:
                warnings.warn(f"There is no {name} group: {fault.message}.", stacklevel=3)
    return xr.DataTree.from_dict(groups)


def _check_modest(group: str, values: int) -> None:
    if values > MOST_UNASKED_VALUES:
        raise Error(f"it would take {8 * values / 1e9:.1f} GB. Pass {group}=True to have it, or False")


def _posterior(result: Result) -> xr.Dataset:
    missing = gaps(result) if result.monitor is None else {}
    posterior = draws_dataset(result, [name for name in result.names if name not in missing])
    for name, selection in missing.items():
        if name in result.names:
            title = f"{name}_missing"
            while title in posterior:
                title += "_"
            plate = Plate(f"{title}_element", selection.places.size, tuple(selection.element_names()))
            posterior[title] = labelled(result.read(selection), [plate])
    return posterior


def _posterior_predictive(result: Result, predictions: Predictions) -> xr.Dataset:
    plates = {name: result.nodes.find(name).plates for name in predictions.names}
    return dataset({name: labelled(predictions.replicates(name), plates[name]) for name in plates})


def _log_likelihood(result: Result, predictions: Predictions) -> xr.Dataset:
    values, arrays = predictions.log_likelihoods(), {}
    for name in predictions.names:
        own, subscripts = predictions.subscripts(name)
        own_values = values if len(own) == values.shape[2] else values[..., own]
        is_alone = len(predictions.names) == 1
        arrays[name] = _by_observation(own_values, subscripts, result.nodes.find(name), is_alone)
    return dataset(arrays)


def _by_observation(values: Floats, subscripts: Ids, variable: Selection, is_alone: bool) -> xr.DataArray:
    """On the variable's plates. ArviZ takes no NaN here, so missing observations get no place."""
    # A multivariate observation runs along axes on which it always starts at the first element.
    axes = [
        axis for axis, plate in enumerate(variable.plates) if subscripts[:, axis].any() or plate.length == 1
    ]
    plates = [variable.plates[axis] for axis in axes]
    shape = tuple(plate.length for plate in plates)
    if math.prod(shape) == len(subscripts):  # observations come in the order of their subscripts
        return labelled(values.reshape(*values.shape[:2], *shape), plates)
    if len(plates) == 1 and is_alone:  # xarray would pad it to match another variable on that plate
        array = labelled(values, [Plate(plates[0].name, len(subscripts))])
        return array.assign_coords({plates[0].name: _coordinates(plates[0])[subscripts[:, axes[0]]]})
    names = tuple(element_name(variable.name, index) for index in subscripts)
    return labelled(values, [Plate(f"{variable.name}_observation", len(names), names)])
