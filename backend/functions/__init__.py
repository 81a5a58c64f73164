"""Every function and operator, by the name that a model calls it."""

from dsl.backend.functions.base import Function
from dsl.backend.functions.catalogue import REGISTERED, lookup
from dsl.backend.functions.custom import register_function
from dsl.backend.functions.scalars import INVERSE_LINKS, multiply

__all__ = ["INVERSE_LINKS", "REGISTERED", "Function", "lookup", "multiply", "register_function"]
