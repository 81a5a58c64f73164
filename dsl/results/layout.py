"""A result as xarray datasets, in the groups that ArviZ reads."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from dsl.backend.binding.rows import element_name
from dsl.backend.estimators.pointwise import held_out_of
from dsl.backend.graph.store import Ids
from dsl.grammar.errors import Error
from dsl.results.nodes import Selection
from dsl.results.plates import SAMPLES, Plate, own_plates
from dsl.results.predictions import likelihood, replicates
from dsl.results.result import Result, note_on

BUGS_NAME = "bugs_name"  # the attribute of an array that could not keep its name
MOST_UNASKED_LIKELIHOODS = 50_000_000  # 400 MB
# Replicates are dear to draw, and ArviZ's plots show about 50 of them.
UNASKED_REPLICATED_VALUES, LEAST_REPLICATES_OF_A_CHAIN = 5_000_000, 25


def labelled(values: np.ndarray, plates: Sequence[Plate]) -> xr.DataArray:
    """Axes before the plates' are chain and draw. They count from 0, as in ArviZ, and subscripts from 1."""
    leading = SAMPLES[: values.ndim - len(plates)]
    coords = {name: np.arange(length) for name, length in zip(leading, values.shape, strict=False)}
    coords |= {plate.dimension: _coordinates(plate) for plate in plates}
    return xr.DataArray(values, coords, list(coords))


def _coordinates(plate: Plate) -> np.ndarray:
    positions = np.arange(plate.length)
    return (
        np.array([plate.title(position) for position in positions.tolist()])
        if plate.labels
        else positions + 1
    )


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


def fit_tree(
    result: Result, log_likelihood: bool | None, posterior_predictive: bool | None, drop_missing: bool
) -> xr.DataTree:
    """A group that is neither asked for nor declined is there if it can be had at a modest size."""
    if result.left_out:
        warnings.warn(note_on(result.left_out), stacklevel=3)
    groups = {"posterior": _posterior(result), **fixed_groups(result)}
    values = math.prod(result.shape) * sum(
        factor.x.size for factor in result.roles.observed + result.roles.censored
    )

    def add(group: str, wanted: bool | None, make: Callable[[], xr.Dataset]) -> None:
        try:
            if wanted or (wanted is None and values):
                groups[group] = make()
        except Error as fault:
            if wanted:
                raise
            warnings.warn(f"There is no {group} group: {fault.message}.", stacklevel=4)

    def likelihoods() -> xr.Dataset:
        if not log_likelihood and values > MOST_UNASKED_LIKELIHOODS:
            raise Error(
                f"it would take {8 * values / 1e9:.1f} GB. Pass log_likelihood=True to have it, or False"
            )
        return _log_likelihood(result)

    wanted_step = 1 if posterior_predictive else math.ceil(values / UNASKED_REPLICATED_VALUES)
    step = max(1, min(wanted_step, result.shape[1] // LEAST_REPLICATES_OF_A_CHAIN))
    add("log_likelihood", log_likelihood, likelihoods)
    add("posterior_predictive", posterior_predictive, lambda: _posterior_predictive(result, step))
    for group in ("observed_data", "posterior_predictive") if drop_missing else ():
        if group in groups:
            groups[group] = _only_observations(result, groups[group])
    return xr.DataTree.from_dict(groups)


def _only_observations(result: Result, group: xr.Dataset) -> xr.Dataset:
    """Each outcome with just the elements that have a log likelihood, and with the coordinates of that."""
    own = likelihood(result)
    arrays = {str(array.attrs.get(BUGS_NAME, key)): array for key, array in group.items()}
    for name in arrays.keys() & set(own.names):
        plates, array = list(result.nodes.find(name).plates), arrays[name]
        subscripts = own.observations.subscripts[own.observations.variables == name][:, : len(plates)]
        if len(own.axes_of(name)) == len(plates) and len(subscripts) < math.prod(
            plate.length for plate in plates
        ):
            coordinates = {axis: array[axis].to_numpy() for axis in SAMPLES if axis in array.dims}
            coordinates |= _without_gaps(name, plates, subscripts, len(own.names) == 1)
            values = array.to_numpy()[(..., *subscripts.T)]
            arrays[name] = xr.DataArray(values, coordinates, list(coordinates))
    return dataset(arrays)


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


def _posterior_predictive(result: Result, step: int) -> xr.Dataset:
    rows = np.arange(math.prod(result.shape)).reshape(result.shape)[:, ::step]
    arrays, faults = {}, []
    for name in likelihood(result).names:
        try:
            arrays[name] = labelled(replicates(result, name, rows), result.nodes.find(name).plates)
        except Error as fault:
            faults.append(fault)
    if not arrays:
        raise faults[0]
    for refusal in faults:
        warnings.warn(f"The posterior_predictive group lacks a variable: {refusal.message}.", stacklevel=6)
    return dataset(arrays).assign_coords(draw=rows[0])


def _log_likelihood(result: Result) -> xr.Dataset:
    """With discrete unknowns summed out, as for `dsl.loo`. Where that is dear, it is for every few draws."""
    own = likelihood(result)
    held_out, observations, arrays = held_out_of(own), own.observations, {}
    values, is_alone = held_out.array(), len(own.names) == 1
    for name in own.names:
        columns, axes = np.flatnonzero(observations.variables == name), own.axes_of(name)
        plates = [result.nodes.find(name).plates[axis] for axis in axes]
        subscripts = observations.subscripts[columns][:, axes]
        if math.prod(plate.length for plate in plates) == len(columns):  # they are in the order of subscripts
            coordinates = {plate.dimension: _coordinates(plate) for plate in plates}
        else:
            coordinates = _without_gaps(name, plates, subscripts, is_alone)
        shape = (*held_out.rows.shape, *map(len, coordinates.values()))
        coordinates = {"chain": np.arange(shape[0]), "draw": held_out.rows[0], **coordinates}
        own_values = values if is_alone else values[..., columns]
        arrays[name] = xr.DataArray(own_values.reshape(shape), coordinates, list(coordinates))
    return dataset(arrays)


def _without_gaps(name: str, plates: list[Plate], subscripts: Ids, is_alone: bool) -> dict[str, np.ndarray]:
    """ArviZ takes no NaN for a log likelihood, so one axis runs over just the observed elements."""
    if len(plates) == 1 and is_alone:  # xarray would pad it to match another variable on that plate
        return {plates[0].dimension: _coordinates(plates[0])[subscripts[:, 0]]}
    return {f"{name}_observation": np.array([element_name(name, index) for index in subscripts])}
