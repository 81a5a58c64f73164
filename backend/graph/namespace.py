"""The `xp` that ops are written against: NumPy with SciPy's special functions, or their JAX twins."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


class Namespace:
    """Finds each function in the first module that has it, and imports a module only when it must."""

    def __init__(self, *modules: str) -> None:
        self.modules = modules
        self.traced = modules[0] != "numpy"

    def __getattr__(self, name: str) -> Any:
        for module in map(import_module, self.modules):
            if hasattr(module, name):
                setattr(self, name, getattr(module, name))
                return getattr(module, name)
        raise AttributeError(name)

    def repeat_steps(self, count: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
        """`state = step(i, state)` for i below count, as one loop in a traced program."""
        if self.traced:
            return import_module("jax.lax").fori_loop(0, count, step, state)
        for i in range(count):
            state = step(i, state)
        return state


NUMPY = Namespace("numpy", "scipy.special")
JAX = Namespace("dsl.backend.graph.fast_math", "jax.numpy", "jax.scipy.special")
