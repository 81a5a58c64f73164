"""Save a fit as NetCDF, and load it. `docs/results.md` defines the format.

A file holds the model's text, its data and draws by name, so that every later release can read it. Loading
binds the text to the data again. The sampler's state lies beside them, and only `extend` needs it.
"""

import json
import math
import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dsl.backend.graph.store import Floats, Ids
from dsl.backend.sampling.draws import Draws, Source
from dsl.backend.sampling.state import state_of
from dsl.fit import Fit, select
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.grammar.limits import STORED_VALUES
from dsl.grammar.parser import parse
from dsl.grammar.printer import format_program
from dsl.model import Model
from dsl.results.layout import SAMPLES, arviz_groups, by_bugs_name, dataset, used
from dsl.results.record import Record
from dsl.writing import write_bytes

FORMAT_VERSION = 1
RECORDED = ("warnings", "r_hat", "ess", "worst", "thin")
LIBRARIES = ("dsl", "jax", "jaxlib", "blackjax", "numpy", "scipy", "xarray")


def save(fit: Fit, path: FilePath) -> Path:
    model, bound = fit.model, fit.model.bound
    unknown = bound.graph.mask(bound.unknowns)
    stochastic = [name for name in _stochastic_names(model.program) if unknown[bound.variables[name]].any()]
    observed = {each.statement.target.name for each in model.roles.observed}
    # One gap in a million observations must not store them all with every draw.
    gaps = {name: np.flatnonzero(unknown[bound.variables[name]]) for name in stochastic if name in observed}
    shown = [select(model, key)[0] for key in fit.main_names]
    groups = arviz_groups(fit, [*(name for name in stochastic if name not in gaps), *shown])
    imputed = dataset(
        {name: fit.cell_draws[bound.variables[name].flat[each]] for name, each in gaps.items()}, SAMPLES
    )
    drawn = {
        each.target.name for each, _ in ir.relations(model.program.data) if not isinstance(each, ir.Constrain)
    }
    groups |= {
        "/": xr.Dataset(attrs=_attributes(fit)),
        "imputed": imputed.assign_coords({f"{name}_dim_0": places + 1 for name, places in gaps.items()}),
        "supplied_data": dataset(used(bound.supplied.values, model.program)),
        "sampler": dataset(fit._state if isinstance(fit._state, dict) else state_of(fit._state)),
        "data_block": dataset({name: each for name, each in bound.data.values.items() if name in drawn}),
    }
    for array in (each for group in groups.values() for each in group.variables.values()):
        array.encoding = {"fletcher32": True} if array.ndim and array.size else {}  # checksums
    return write_bytes(xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"), path)


def _stochastic_names(program: ir.Program) -> list[str]:
    relations = (each for each, _ in ir.relations(program.model))
    return list(dict.fromkeys(each.target.name for each in relations if isinstance(each, ir.Stochastic)))


def _attributes(fit: Fit) -> dict[str, Any]:
    text, bound = fit.model._text, fit.model.bound
    is_as_written = parse(text.source.text) == text  # tools may have edited the parsed model
    description = {
        "model": text.source.text if is_as_written else format_program(text),
        "model_name": text.source.name,
        "dialect": bound.dialect,
        "labels": {
            name: bound.data.labels[name]
            for name in used(bound.data.values, text)
            if name in bound.data.labels
        },
        "chains": fit.shape[0],
        "draws": fit.shape[1],
        "seed": fit.seed,
        "monitor": None if fit._monitor is None else list(fit._monitor),
        "converged": fit.converged,
        **{name: getattr(fit.record, name) for name in RECORDED},
        "timings": fit.timings,
        "versions": fit.record.versions
        or {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }
    return {
        "inference_library": "dsl",
        "dsl_format_version": FORMAT_VERSION,
        "dsl_fit": json.dumps(description),
    }


def load(path: FilePath) -> Fit:
    """A fit that `fit.save` wrote, in this release or an earlier one. Nothing in the file is run."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise Error(f"There is no file {path}", hint=f"The working folder is {Path.cwd()}.")
    try:
        with xr.open_datatree(file, engine="h5netcdf", decode_times=False, decode_timedelta=False) as tree:
            if "dsl_format_version" not in tree.attrs:
                raise Error(f"{path} is a NetCDF file, but not one that fit.save wrote")
            if (found := int(tree.attrs["dsl_format_version"])) > FORMAT_VERSION:
                message = f"{path} is in format {found}, and this release reads up to format {FORMAT_VERSION}"
                raise Error(message, hint="Upgrade dsl.")
            return _read(tree, str(path))
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as fault:
        raise Error(f"{path} is not a saved fit, or is damaged: {fault}") from fault


def _read(tree: xr.DataTree, path: str) -> Fit:
    about = json.loads(tree.attrs["dsl_fit"])
    groups = {name: by_bugs_name(group.to_dataset()) for name, group in tree.children.items()}
    for group in groups.values():
        STORED_VALUES.check(sum(float(each.size) for each in group.values()), path)

    def arrays(group: str) -> dict[str, np.ndarray]:
        return {name: each.to_numpy() for name, each in groups[group].items()}

    labels = {name: tuple(each) for name, each in about["labels"].items()}
    supplied = DataFile(arrays("supplied_data"), labels=labels, name=path)
    # Given its own results as data, a data block draws nothing anew.
    data = replace(supplied, values=supplied.values | arrays("data_block"))
    model = Model(parse(about["model"], about["model_name"]), data, about["dialect"])
    model.bound.supplied = supplied
    shape = (about["chains"], about["draws"])
    draws = Draws(
        model.bound, shape, _sources(model, groups["posterior"], groups["imputed"], math.prod(shape))
    )
    recorded = {name: about[name] for name in ("converged", *RECORDED, "versions")}
    record = Record(statistics=arrays("sample_stats"), **recorded)
    return Fit(model, draws, arrays("sampler"), about["monitor"], about["seed"], about["timings"], record)


def _sources(
    model: Model, whole: dict[str, xr.DataArray], imputed: dict[str, xr.DataArray], count: int
) -> list[Source]:
    """The stored draws of every unknown."""
    bound, sources = model.bound, []
    lacking = bound.graph.mask(bound.unknowns)
    for name in _stochastic_names(model.program):
        cells: Ids = bound.variables[name].reshape(-1)
        if name in imputed:
            stored, cells = imputed[name], cells[imputed[name][f"{name}_dim_0"].to_numpy() - 1]
        elif name in whole:
            stored = whole[name]
        else:
            continue
        wanted = lacking[cells]
        values: Floats = stored.to_numpy().reshape(count, cells.size)[:, wanted]
        sources.append(Source(cells[wanted], values.view))
        lacking[cells] = False
    if lacking.any():
        raise LookupError(f"it has no draws of {bound.listed(np.flatnonzero(lacking))}")
    return sources
