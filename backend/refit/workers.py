"""Run independent jobs here, or on any executor, with the same results."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from dsl.grammar.errors import Error

Result = TypeVar("Result")


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise Error(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}",
            hint="For Dask, pass client.get_executor().",
        )


def spread(executor: Executor | None, job: Callable[..., Result], *columns: Iterable[Any]) -> list[Result]:
    """Like `map`. A job must depend only on its arguments, so that it can be repeated if its worker dies."""
    check_executor(executor)
    # The limit is the process's. Setting it here too keeps jobs in threads from restoring it out of turn.
    with threadpool_limits(1, "blas"):
        if executor is None:
            return list(map(job, *columns))
        # As closed calls, since Dask would take apart any tuples and dataclasses among the arguments.
        calls = [partial(job, *arguments) for arguments in zip(*columns, strict=True)]
        return list(executor.map(_on_one_thread, calls))


def _on_one_thread(call: Callable[[], Result]) -> Result:
    """BLAS rounds differently when it splits a sum among threads."""
    with threadpool_limits(1, "blas"):
        return call()
