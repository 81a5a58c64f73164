"""The packages of the `plot` extra."""

from importlib.util import find_spec

from dsl.grammar.errors import Error


class MissingTool(Error):
    """A package or a program that pictures need is not installed."""


def require(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise MissingTool(
            f"This needs {' and '.join(missing)}, from dsl's `plot` extra",
            hint=f'Run `pip install {" ".join(missing)}`, or `pip install ".[plot]"` in dsl\'s folder.',
        )
