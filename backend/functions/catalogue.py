"""Finds the function that a call names."""

import math
from collections.abc import Mapping

from dsl.backend.distributions import finite, positive
from dsl.backend.distributions.catalogue import is_distribution, unknown_in_nimble
from dsl.backend.functions import arrays, matrices, nimble, ordering, probability, scalars
from dsl.backend.functions.base import Function
from dsl.grammar import ir
from dsl.grammar.errors import Error, typing_slip

STANDARD = scalars.TABLE | arrays.TABLE | ordering.TABLE | matrices.TABLE | probability.TABLE
# What only BUGS can call, where it differs from JAGS.
_OWN = probability.functions_of("dhyper", finite.WINBUGS_HYPERGEOMETRIC)
_OWN |= probability.functions_of("df", positive.SHIFTED_F)
STANDARD |= {name: each for name, each in _OWN.items() if name.startswith(("cdf.", "pdf.", "dev."))}
# Users may register their own functions under the names that neither BUGS nor JAGS has.
BUILTIN = STANDARD | probability.ADD_ONS | nimble.TABLE
REGISTERED: dict[str, Function] = {}

HOW_TO_ADD = "You can add it from Python with dsl.register_function."
UNSUPPORTED = {
    **dict.fromkeys(
        ("replicate.post", "replicate.prior", "post.p.value", "prior.p.value", "p.valueM", "replicate.postM"),
        "Define the replicate as a node of its own, with the same distribution and no data.",
    ),
    **dict.fromkeys(("integral", "solution", "ode", "ode.solution", "ode.block"), HOW_TO_ADD),
    "sqr": "Did you mean sqrt? That is the root. For a square, write pow(x, 2).",
}


def lookup(call: ir.Call, dialect: ir.Dialect | None, others: Mapping[str, Function] = {}) -> Function:
    """`others` are functions that the caller knows, beside the built-in and the registered ones."""
    name, count = call.function, len(call.arguments)
    found = REGISTERED.get(name) or BUILTIN.get(name) or others.get(name)
    if is_distribution(name) and not (found and found.least <= count <= found.most):
        density = f" As a function, {name} gives the density, and takes the value first." if found else ""
        hint = f"To give a node this distribution, write ~ in place of <-.{density}"
        raise Error(f"{name} is a distribution, but is used here as a function", call.span, hint)
    if found is None:
        if name in UNSUPPORTED:
            raise Error(f"the function {name} is not supported", call.span, UNSUPPORTED[name])
        hint = typing_slip(name, {*BUILTIN, *REGISTERED} - {"neg"}) or HOW_TO_ADD
        if dialect == "nimble":
            raise unknown_in_nimble("function", call, hint, HOW_TO_ADD)
        raise Error(f"unknown function {name}", call.span, hint)
    if not found.least <= count <= found.most:
        wanted = {found.least: f"{found.least}", math.inf: f"at least {found.least}"}.get(
            found.most, f"{found.least} or {found.most}"
        )
        raise Error(
            f"{name} takes {wanted} argument{'s' * (not wanted.endswith('1'))}, but has {count}", call.span
        )
    return ordering.WINBUGS_INTERPOLATION if (name, dialect) == ("interp.lin", "winbugs") else found
