"""A fit as the bytes of a NetCDF file, and back. `docs/results.md` defines the format.

A file holds the model's text, its data, and draws by name, so that every later release can read it. The
sampler's state lies beside them, and only `extend` needs it.
"""

import io
import json
import math
import platform
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error, Source
from dsl.grammar.limits import STORED_VALUES
from dsl.results.layout import BUGS_NAME, dataset, draws_dataset, fixed_groups, gaps, labelled, plain_dataset
from dsl.results.nodes import DEVIANCE, variables_of
from dsl.results.plates import Plate, own_plates
from dsl.results.record import Record
from dsl.results.result import MOST_SHOWN, Result
from dsl.results.stored import Stored, StoredVariable, fingerprints

FORMAT_VERSION = 2
RECORDED = ("converged", "warnings", "r_hat", "ess", "worst", "thin")
LIBRARIES = ("dsl", "jax", "jaxlib", "blackjax", "numpy", "scipy", "xarray")
RENAMED_IN_FORMAT_1 = re.compile(r"(chain|draw|.*_dim_\d+)_+")  # such a node got one more underscore
UNWRITABLE = re.compile("[\0\ud800-\udfff]")  # HDF5 cannot hold these in a coordinate


@dataclass(frozen=True)
class Saved:
    """All that a file holds."""

    stored: Stored
    seed: int
    monitor: list[str] | None
    timings: dict[str, float]
    record: Record
    sampler: dict[str, np.ndarray]


def to_bytes(
    result: Result, text: Source, timings: Mapping[str, float], sampler: Mapping[str, np.ndarray]
) -> memoryview:
    bound, missing = result.nodes.bound, gaps(result)
    imputed = {
        name: labelled(result.read(selection), own_plates(name, selection.places.shape)).assign_coords(
            {f"{name}_dim_0": selection.places + 1}
        )
        for name, selection in missing.items()
    }
    data, supplied = result.nodes.data, bound.supplied.values
    from_data_block = [name for name in data if name not in supplied or data[name] is not supplied[name]]
    stored = _names_to_store(result)
    groups = {
        "/": xr.Dataset(attrs=_attributes(result, text, timings, stored)),
        "posterior": draws_dataset(result, [name for name in stored if name not in missing]),
        **fixed_groups(result),
        "imputed": dataset(imputed),
        "supplied_data": plain_dataset({name: supplied[name] for name in data if name in supplied}),
        "data_block": plain_dataset({name: data[name] for name in from_data_block}),
        "sampler": plain_dataset(sampler),
    }
    tree = xr.DataTree.from_dict({name: _writable(group) for name, group in groups.items()})
    return tree.to_netcdf(engine="h5netcdf")


def _names_to_store(result: Result) -> list[str]:
    """Every unknown, since all else follows from them; what is monitored; and other small nodes."""
    nodes, bound = result.nodes, result.nodes.bound
    names = variables_of([factor for factor in bound.factors if not factor.observed]) + nodes.stored_names
    if result.monitor is None:
        names += [name for name in result.names if nodes.size(name) <= MOST_SHOWN]
    else:
        mentioned = ir.names(*map(nodes.parse, result.monitor))
        names += [name for name in (*bound.defined, DEVIANCE) if name in mentioned]
    return list(dict.fromkeys(names))


def _writable(group: xr.Dataset) -> xr.Dataset:
    texts = {name: axis.to_numpy() for name, axis in group.coords.items() if axis.dtype.kind in "UOT"}
    group = group.assign_coords(
        {name: [UNWRITABLE.sub("?", label) for label in labels] for name, labels in texts.items()}
    )
    for name, array in group.variables.items():
        has_checksum = array.ndim and array.size and name not in texts
        array.encoding = {"fletcher32": True} if has_checksum else {}
    return group


def _attributes(
    result: Result, text: Source, timings: Mapping[str, float], stored: list[str]
) -> dict[str, Any]:
    nodes, labels = result.nodes, result.nodes.bound.data.labels
    plates = {
        name: nodes.plates[name] for name in (*nodes.bound.defined, *nodes.data) if name in nodes.plates
    }
    others = [name for name in result.cell_draws.model.defined if name not in (*stored, *nodes.observed)]
    description = {
        "model": text.text,
        "model_name": text.name,
        "dialect": nodes.bound.dialect,
        "labels": {name: labels[name] for name in nodes.data if name in labels},
        "plates": {plate.name: [plate.length, plate.labels] for axes in plates.values() for plate in axes},
        "axes": {name: [plate.name for plate in axes] for name, axes in plates.items()},
        "fingerprints": nodes.stored_fingerprints or fingerprints(result.cell_draws, others),
        "chains": result.shape[0],
        "draws": result.shape[1],
        "seed": result.seed,
        "monitor": result.monitor,
        **{name: getattr(result.record, name) for name in RECORDED},
        "timings": timings,
        "versions": result.record.versions
        or {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }
    return {
        "inference_library": "dsl",
        "dsl_format_version": FORMAT_VERSION,
        "dsl_fit": json.dumps(description),
    }


def read(file: Path | io.BytesIO, title: str) -> Saved:
    """What `to_bytes` wrote, in this release or an earlier one. Nothing in the file is run."""
    try:
        with xr.open_datatree(file, engine="h5netcdf", decode_times=False, decode_timedelta=False) as tree:
            if "dsl_format_version" not in tree.attrs:
                raise Error(f"{title} is a NetCDF file, but not one that fit.save wrote")
            if (found := int(tree.attrs["dsl_format_version"])) > FORMAT_VERSION:
                message = (
                    f"{title} is in format {found}, and this release reads up to format {FORMAT_VERSION}"
                )
                raise Error(message, hint="Upgrade dsl.")
            groups = {
                name: _by_bugs_name(group.data_vars.values(), found) for name, group in tree.children.items()
            }
            for group in groups.values():
                STORED_VALUES.check(sum(float(array.size) for array in group.values()), title)
            return _saved(json.loads(tree.attrs["dsl_fit"]), groups, title)
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as fault:
        raise Error(f"{title} is not a saved fit, or is damaged: {fault}") from fault


def _by_bugs_name(arrays: Iterable[xr.DataArray], format_version: int) -> dict[str, xr.DataArray]:
    def bugs_name(array: xr.DataArray) -> str:
        name = str(array.name)
        if format_version == 1 and RENAMED_IN_FORMAT_1.fullmatch(name):
            return name[:-1]
        return str(array.attrs.get(BUGS_NAME, name))

    return {bugs_name(array): array for array in arrays}


def _saved(about: dict[str, Any], groups: dict[str, dict[str, xr.DataArray]], title: str) -> Saved:
    def arrays(group: str) -> dict[str, np.ndarray]:
        return {name: array.to_numpy() for name, array in groups[group].items()}

    shape, observed = (about["chains"], about["draws"]), arrays("observed_data")
    count, variables = math.prod(shape), {}
    for name, draws in arrays("posterior").items():
        fixed = observed.get(name, np.full(draws.shape[2:], np.nan))
        variables[name] = StoredVariable(fixed, np.arange(fixed.size), draws.reshape(count, fixed.size))
    for name, array in groups["imputed"].items():
        places = np.arange(observed[name].size)[array[f"{name}_dim_0"].to_numpy() - 1]
        draws = array.to_numpy().reshape(count, places.size)
        variables.setdefault(name, StoredVariable(observed[name], places, draws))
    for name, values in observed.items():
        variables.setdefault(name, StoredVariable(values, np.arange(0), np.empty((count, 0))))

    # Format 1 has no plates. They then follow from the model's text.
    plates = {
        name: Plate(name, length, tuple(labels)) for name, (length, labels) in about.get("plates", {}).items()
    }
    labels = {name: tuple(levels) for name, levels in about["labels"].items()}
    stored = Stored(
        source=Source(about["model_name"], about["model"]),
        dialect=about["dialect"],
        supplied=DataFile(arrays("supplied_data"), labels=labels, name=title),
        data_block=arrays("data_block"),
        shape=shape,
        variables=variables,
        observed=list(observed),
        fingerprints=about.get("fingerprints", {}),
        plates={name: tuple(plates[axis] for axis in axes) for name, axes in about.get("axes", {}).items()},
    )
    record = Record(
        statistics=arrays("sample_stats"), **{name: about[name] for name in (*RECORDED, "versions")}
    )
    return Saved(stored, about["seed"], about["monitor"], about["timings"], record, arrays("sampler"))
