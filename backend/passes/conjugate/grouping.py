"""Numbering items by their integer keys, without a Python loop over the items."""

from typing import Any

import numpy as np

from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.store import Floats, Ids


def label_distinct(*keys: Any) -> tuple[Ids, Ids]:
    """Number the combinations of keys in sorted order. Returns each item's, and each one's first item."""
    order = np.lexsort(keys[::-1])
    starts = np.arange(len(order)) == 0
    for key in keys:
        starts[1:] |= key[order[1:]] != key[order[:-1]]
    label = np.empty(len(order), np.intp)
    label[order] = np.cumsum(starts) - 1
    return label, order[starts]


def place_in_group(group: Ids, groups: int, *keys: Any) -> tuple[Ids, Ids]:
    """Each item's place among the distinct keys of its group, and how many of those each group has."""
    label, first = label_distinct(group, *keys)
    sizes = np.bincount(group[first], minlength=groups)
    return ragged_ranges(sizes)[1][label], sizes


def sums_by(group: Ids, amounts: Any, groups: int) -> Floats:
    return np.bincount(group, amounts, groups).astype(float)


def connected(count: int, tails: Ids, heads: Ids) -> Ids:
    """For each vertex, the least one that it is joined to. Every edge must be listed both ways."""
    root = np.arange(count)
    while (root[tails] != root[heads]).any():
        np.minimum.at(root, root[tails], root[heads])
        while (root[root] != root).any():
            root = root[root]
    return root


def size_class(sizes: Any, ratio: float) -> Ids:
    """Equal for sizes that are within this ratio of each other, and so cheap to pad to one size."""
    return np.ceil(np.log2(sizes) / np.log2(ratio)).astype(np.intp)
