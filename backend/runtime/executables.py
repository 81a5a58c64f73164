"""Compile the sampling program, and keep it in memory and on disk.

No global setting of JAX is touched: precision is switched on for the thread and the call, and XLA's
options belong to the one compilation.
"""

import hashlib
import os
import platform
import re
import tempfile
import threading
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.experimental import serialize_executable
from platformdirs import user_cache_path

from dsl.backend.kernels.protocol import Kernel, Plan

CACHE_BYTES = 500_000_000
KEPT_IN_MEMORY = 32
# XLA runs these through its runtime, so a loop that has one cannot be a single kernel.
NEEDS_RUNTIME = re.compile(r"stablehlo\.(custom_call|sort|fft|cholesky|triangular_solve)\b")
OPTIONS = {
    "xla_backend_optimization_level": 1,  # as fast at run time, and a quarter quicker to compile
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner",  # chains have the cores
    "xla_cpu_experimental_ynn_fusion_type": "",  # neither of these can be part of a single kernel
    "xla_cpu_use_fusion_emitters": False,
}

_in_memory: dict[str, Any] = {}
_compiling = threading.Lock()


def cache_folder() -> Path:
    return Path(os.environ.get("DSL_CACHE_DIR") or user_cache_path("dsl")) / "programs"


def executable(kernel: Kernel, device: Any, width: int) -> Any:
    """The program for one chain, or vectorised over `width`. Call it with 64-bit precision switched on."""
    hardware = device.device_kind, device.client.platform_version
    description = repr((kernel, width, hardware, environment()))
    key = hashlib.sha256(description.encode()).hexdigest()
    with _compiling:
        if key not in _in_memory:
            path = None if "@" in repr(kernel) else cache_folder() / key  # a user's op has no lasting name
            if not (path and (compiled := _load(path, device))):
                compiled = _compile(kernel, device, width)
                if path:
                    _store(path, compiled)
            _in_memory[key] = compiled, kernel  # the kernel keeps users' ops, and so their identities, alive
            for stale in list(_in_memory)[:-KEPT_IN_MEMORY]:
                del _in_memory[stale]
        return _in_memory[key][0]


@cache
def environment() -> tuple[Any, ...]:
    """Everything but the kernel and the device that the machine code depends on."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    features = [name for name, present in np._core._multiarray_umath.__cpu_features__.items() if present]  # type: ignore[attr-defined]
    libraries = jax.__version__, jax.lib.__version__, version("blackjax")
    return code, libraries, platform.machine(), features, os.environ.get("XLA_FLAGS")


def _compile(kernel: Kernel, device: Any, width: int) -> Any:
    from dsl.backend.kernels.loop import run_chunk

    chains, sharding = (width,) if width else (), jax.device_put(np.zeros(()), device).sharding
    shapes = (*chains, kernel.rows, kernel.size + len(Plan)), (*chains, kernel.control.length)
    arguments = [
        jax.ShapeDtypeStruct(each, float, sharding=sharding) for each in (*shapes, (kernel.data.length,))
    ]
    if width:
        return jax.jit(jax.vmap(partial(run_chunk, kernel), (0, 0, None))).lower(*arguments).compile()
    program = jax.jit(partial(run_chunk, kernel))
    lowered = jax.jit(partial(_as_one_kernel, program)).lower(*arguments)
    if not NEEDS_RUNTIME.search(lowered.as_text()):
        with suppress(jax.errors.JaxRuntimeError):
            return _with_known_options(lowered, OPTIONS)
    return _with_known_options(program.lower(*arguments), OPTIONS)


def _with_known_options(lowered: Any, options: dict[str, Any]) -> Any:
    """Options come and go between XLA's releases. It refuses an unknown one at once, by name."""
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        known = {name: value for name, value in options.items() if name not in str(error)}
        if len(known) == len(options):
            raise
        return _with_known_options(lowered, known)


def _as_one_kernel(program: Any, *arguments: Any) -> Any:
    """Mark the whole loop as XLA marks small ones, so that no dispatch lies between its operations."""
    from jax.experimental.xla_metadata import set_xla_metadata

    call = jax.jit(jax.extend.core.jaxpr_as_fun(program.trace(*arguments).jaxpr))
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        return call(*arguments)[0]


def _load(path: Path, device: Any) -> Any:
    """None if the entry is absent or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(content[32:]).digest() != content[:32]:
        return None
    with suppress(OSError):
        path.touch()
    if b"lapack_" in content:  # JAX finds these routines only when it lowers one, and crashes without them
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))
    inputs, output = jax.tree.structure(((0, 0, 0), {})), jax.tree.structure(0)
    return serialize_executable.deserialize_and_load(content[32:], inputs, output, device.client, [device])


def _store(path: Path, compiled: Any) -> None:
    """Write atomically, then drop the least recently used entries. An unwritable cache only costs time."""
    content = serialize_executable.serialize(compiled)[0]
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        os.replace(file.name, path)
        total = 0
        for status, entry in sorted(
            ((each.stat(), each) for each in path.parent.iterdir()), key=lambda pair: -pair[0].st_mtime
        ):
            if (total := total + status.st_size) > CACHE_BYTES:
                entry.unlink()
