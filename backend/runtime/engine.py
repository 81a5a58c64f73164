"""Run tasks on the compiled program: in a thread for each core, or side by side on a GPU."""

import os
import pickle
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np

from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import Kernel
from dsl.backend.runtime.executables import executable
from dsl.backend.runtime.legs import Leg, Task, walk
from dsl.grammar.errors import Error

THREADED_PLATFORM = "cpu"
WORTH_A_GPU = 300_000  # values in one gradient; with fewer, launching its kernels takes longer than the CPU


class Engine:
    """A kernel with its data. `cost` is the work that can be parallel. A GPU runs `width` tasks at once."""

    def __init__(self, kernel: Kernel, data: Floats, cost: float, width: int) -> None:
        self.kernel, self.recipe = kernel, (data, cost, width)
        device = _device(cost)
        self.width = 0 if device.platform == THREADED_PLATFORM else width
        with jax.enable_x64():
            self.data = jax.device_put(data, device)
            self.program = executable(kernel, device, self.width)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker compiles the kernel for its own hardware."""
        import cloudpickle  # ops are often lambdas

        return _rebuilt, (cloudpickle.dumps(self.kernel), *self.recipe)

    def walk(self, leg: Leg) -> Floats:
        return self.run([walk(self.kernel, leg)])[0]

    def run(self, tasks: Sequence[Task]) -> list[Floats]:
        if self.width:
            groups = (tasks[start : start + self.width] for start in range(0, len(tasks), self.width))
            return [each for group in groups for each in self._together(group)]
        return list((_threads().map if len(tasks) > 1 else map)(self._alone, tasks))

    def _alone(self, task: Task) -> Floats:
        return self._together([task])[0]

    def _together(self, tasks: Sequence[Task]) -> list[Floats]:
        """The tasks all make the same number of calls."""
        calls, results = [next(each) for each in tasks], []
        while calls:
            outputs, calls = self._call(calls), []
            for task, output in zip(tasks, outputs, strict=False):
                try:
                    calls.append(task.send(output))
                except StopIteration as end:
                    results.append(end.value)
        return results

    def _call(self, calls: list[tuple[Floats, Floats]]) -> Iterable[Floats]:
        with jax.enable_x64():
            if not self.width:
                return [np.asarray(self.program(*calls[0], self.data))]
            padded = calls + calls[-1:] * (self.width - len(calls))
            return np.asarray(self.program(*map(np.stack, zip(*padded, strict=True)), self.data))


def _device(cost: float) -> Any:
    if wanted := os.environ.get("DSL_DEVICE"):
        try:
            return jax.devices(wanted.lower())[0]
        except RuntimeError as fault:
            raise Error(f"DSL_DEVICE is {wanted!r}, but JAX has no such device", hint=str(fault)) from None
    if cost < WORTH_A_GPU and "cpu" in (jax.config.jax_platforms or "cpu"):  # type: ignore[attr-defined]
        return jax.devices("cpu")[0]
    return jax.devices()[0]


@cache
def _threads() -> ThreadPoolExecutor:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(cores, "dsl")


_kernel_from = lru_cache(maxsize=8)(pickle.loads)


def _rebuilt(kernel: bytes, data: Floats, cost: float, width: int) -> Engine:
    return Engine(_kernel_from(kernel), data, cost, width)
