"""Data as JSON and as an R dump. Both read back to the same bits."""

import json
import math
from collections.abc import Mapping

import numpy as np

# JSON has no infinity and JAGS reads no `Inf`, but every reader overflows to it. JAGS needs the sign.
_INFINITY = "1e+999"


def to_json(values: Mapping[str, np.ndarray]) -> str:
    """One entry a line, as nested lists, with null for NA."""
    entries = [f"  {json.dumps(name)}: {_nested(np.asarray(array, float))}" for name, array in values.items()]
    return "{\n" + ",\n".join(entries) + "\n}\n"


def to_r_dump(values: Mapping[str, np.ndarray]) -> str:
    """The plain form of R's `dump` that JAGS's own reader takes, which has no way to write an empty array."""
    lines = []
    for name, value in values.items():
        array = np.asarray(value, float)
        if not array.size:
            continue
        text = _numbers(array.ravel("F"), "NA")
        if array.ndim:
            text = f"c({text})"
        if array.ndim > 1:
            text = f"structure({text}, .Dim = c({', '.join(map(str, array.shape))}))"
        lines.append(f"{json.dumps(name, ensure_ascii=False)} <- {text}\n")
    return "".join(lines) or "# no values\n"


def _nested(array: np.ndarray) -> str:
    if array.ndim == 0:
        return _number(float(array), "null")
    return f"[{_numbers(array, 'null') if array.ndim == 1 else ', '.join(map(_nested, array))}]"


def _numbers(vector: np.ndarray, missing: str) -> str:
    return ", ".join(_number(value, missing) for value in vector.tolist())


def _number(value: float, missing: str) -> str:
    return missing if math.isnan(value) else repr(value).removesuffix(".0").replace("inf", _INFINITY)
