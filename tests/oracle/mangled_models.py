"""Damage valid models, for fuzzing. Whatever comes out must be accepted, or refused with `dsl.Error`."""

import re
from contextlib import suppress

from idioms import IDIOMS

import dsl
from dsl.backend import distributions, functions

TOKEN = re.compile(r"[A-Za-z][\w.]*|[\d.]+|<-|%\*%|\S")
MODELS = [(TOKEN.findall(f"model {{ {each.body} }}"), each.data) for each in IDIOMS.values()]
DISTRIBUTIONS = [*distributions.catalogue.BUILTIN, *sorted(distributions.catalogue.COMPILED)]
FUNCTIONS = [*(each for each in functions.catalogue.BUILTIN if each[0].isalpha()), "cumulative", "density"]
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "1e13", "1e308", "(1/0)", "(0/0)", "(1:2)", "(2:1)", "c(1, 2)"]
PIECES = [
    *"()[]{},:;~=+-*/^<#",
    *("<-", "%*%", "<=", "==", "&&", "||", "[]", "[,]", "[1]", "[1:2]", "/*", "for", "if", "var", "data"),
    *("T(0, )", "I(, 1)", "C(1, 0)", "constrain", "for (i in 1:2) {", "\n", "\0", "\u2212", "\ud800"),
]


def mangled(choices):
    """A model's text and data. The first byte picks the model, and each further four make one edit."""
    original, data = MODELS[choices[0] % len(MODELS)]
    tokens = [*original]
    for kind, place, high, low in zip(*[iter(choices[1:])] * 4, strict=False):
        pick, place = 256 * high + low, place % len(tokens)
        calls = [i for i, each in enumerate(tokens[:-1]) if tokens[i + 1] == "(" and each != "for"]
        values = [i for i, each in enumerate(tokens) if each[:1].isalnum() and i not in calls]
        values = [i for i in values if tokens[i] not in ("model", "for", "in")]
        if kind % 8 == 0:
            tokens[place] = chosen(["", *original], pick)
        elif kind % 8 == 1 or not calls or not values:
            tokens.insert(place, chosen(PIECES, pick))
        elif kind % 8 == 2:
            place = chosen(calls, place)
            tokens[place] = chosen(DISTRIBUTIONS if tokens[place - 1] == "~" else FUNCTIONS, pick)
        elif kind % 8 == 3:
            place = chosen(values, place)
            tokens[place] = f"{chosen(FUNCTIONS, pick)}({tokens[place]})"
        else:
            others = NUMBERS if kind % 8 < 6 else [tokens[i] for i in values]
            tokens[chosen(values, place)] = chosen(others, pick)
    return " ".join(tokens), data


def chosen(options, number):
    return options[number % len(options)]


def accepted(text, data):
    with suppress(dsl.Error):
        return bool(dsl.compile(text, data).explain())
    return False
