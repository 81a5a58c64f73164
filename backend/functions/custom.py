"""Functions that users write in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

from dsl.backend.distributions.custom import argument_names, check_name, checked_ranks, user_op
from dsl.backend.functions import catalogue
from dsl.backend.functions.base import Function, with_ranks
from dsl.backend.graph.cells import apply


def register_function(
    name: str, function: Callable[..., Any], *, ranks: Sequence[int] | None = None, jumps: bool = False
) -> None:
    """Let models call `name(...)`. Registering a name again replaces it.

    Args:
        function: written in JAX, for one call. It may return a number or an array.
        ranks: each argument's number of axes. All are scalars by default.
        jumps: whether the function is discontinuous, so that gradients cannot guide the sampler.
    """
    check_name(name, catalogue.STANDARD)
    count = len(names := argument_names(name, function))
    op = user_op(name, function, checked_ranks(name, ranks, count), jumps)
    catalogue.REGISTERED[name] = Function(
        lambda *args: apply(op, *with_ranks(args, op.ranks)), count, count, parameters=names
    )
