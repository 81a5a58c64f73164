"""Give labels their numbers, once the model is known.

A reader numbers each column of labels on its own. That is wrong for two columns that subscript the same
axis: if Ann never plays on the right, Bob is 2 in `left` but 1 in `right`. `share_numbering` finds the
columns that count the same things (`dsl.grammar.axes` says how) and gives them one numbering.
`axis_labels` then tells which labels each axis of each variable has.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dsl.grammar import ir
from dsl.grammar.axes import Axis, Links, Place, Values
from dsl.grammar.data.categories import Factor, Labels, in_natural_order, looks_like_names
from dsl.grammar.data.datafile import DataFile
from dsl.grammar.data.numbers import to_number


def share_numbering(program: ir.Program, data: DataFile) -> DataFile:
    """The data with one final numbering for all labels that count the same things.

    Labels that an earlier binding has numbered keep their numbers, and new ones follow them.
    """
    if not data.unnumbered and not data.earlier_labels:
        return data
    links = _links(program, data)
    mentioned = ir.names(*ir.expressions(program))
    columns = {
        name: factor
        for name, factor in data.unnumbered.items()
        if _holds_labels(name, data, links, name in mentioned)
    }
    settled = data.earlier_labels | {name: data.labels[name] for name in data.labels.keys() - columns.keys()}
    label_sets = settled | {name: factor.labels + settled.get(name, ()) for name, factor in columns.items()}
    keys = [factor for name, factor in data.unnumbered.items() if name not in mentioned]

    numbered: dict[str, Factor] = {}
    for group in _groups(links, label_sets):
        names = _names_in(group)
        own = {name: columns[name] for name in names if name in columns}
        known = [settled[name] for name in names if name in settled]
        numbers = [name for name in names if name in data.values and name not in own | data.labels]
        if not known and _are_plain_indices(own, data, beside_numbers=bool(numbers)):
            continue
        numbering = _numbering(known, list(own.values()))
        if not known:
            numbering = _order_of_rows(numbering, group, keys, data) or numbering
        for name in names:
            if name in own:
                numbered[name] = Factor(own[name].renumbered(numbering), numbering)
            elif name in numbers:
                if factor := _numbers_as_labels(data.values[name], numbering):
                    numbered[name] = factor
            elif name in data.labels and numbering[: len(data.labels[name])] == data.labels[name]:
                numbered[name] = Factor(data.values[name], numbering)  # its numbers stand, among more labels
    return replace(
        data,
        values=data.values | {name: factor.codes for name, factor in numbered.items()},
        labels=data.labels | {name: factor.labels for name, factor in numbered.items()},
        unusable={name: reason for name, reason in data.unusable.items() if name not in numbered},
        unnumbered={},
        earlier_labels={},
    )


def axis_labels(program: ir.Program, data: DataFile) -> dict[tuple[str, int], Labels]:
    """The labels of each axis that has some, by the variable's name and the axis's number from 0.

    Element k of the axis has the k-th label. An axis may be longer than its labels, or shorter.
    Pass a bound model's `program` and `data`.
    """
    if not data.labels:
        return {}
    links = _links(program, data)
    found: dict[tuple[str, int], Labels] = {}
    # The widest groups come first, so that an axis with a closer tie to some labels ends up with those.
    for groups in (
        _connected(links.same + links.in_step),
        _groups(links, data.labels),
        _connected(links.same),
    ):
        for group in groups:
            numberings = {data.labels[name] for name in _names_in(group) if name in data.labels}
            if len(numberings) == 1:
                axes = [(place.name, place.number) for place in group if isinstance(place, Axis)]
                found |= dict.fromkeys(axes, numberings.pop())
    return found


def _names_in(group: set[Place]) -> list[str]:
    """The variables whose values are in a group."""
    return sorted(place.name for place in group if isinstance(place, Values))


def _links(program: ir.Program, data: DataFile) -> Links:
    return Links(program, {name: array.ndim for name, array in data.values.items()})


def _holds_labels(name: str, data: DataFile, links: Links, is_mentioned: bool) -> bool:
    """Text that may be numbers, or numbers with a slip in them, is labels only where it is used as such."""
    if name in data.labels:
        return True
    if name in data.values and name in data.earlier_labels:
        return True
    if not is_mentioned:
        return name in data.unusable and looks_like_names(data.unnumbered[name])
    if name in links.used_as_numbers:
        return False
    return name in links.used_as_subscripts or (name in links.compared and name in data.unusable)


def _are_plain_indices(columns: dict[str, Factor], data: DataFile, beside_numbers: bool) -> bool:
    """Whether the labels are only the strings "1", "2", ..., which mean the numbers that they spell."""
    labels = {label for factor in columns.values() for label in factor.labels}
    if any(name in data.labels for name in columns) or not all(map(str.isdecimal, labels)):
        return False
    return beside_numbers or min(map(float, labels), default=1) == 1


def _groups(links: Links, label_sets: dict[str, Labels]) -> list[set[Place]]:
    """The sets of places that need one numbering, and have labels.

    Two priors may read one vector of constants, such as `ones[]`, without counting the same things. So
    such a vector joins two sets of labels only if they have a label in common.
    """

    def labels_in(group: set[Place]) -> set[str]:
        return {label for name in _names_in(group) for label in label_sets.get(name, ())}

    same = links.same + [(Values(name), Values(name)) for name in label_sets]
    subscripted = {place for group in _connected(same) if labels_in(group) for place in group}

    def is_bystander(place: Place) -> bool:
        return isinstance(place, Axis) and place.name not in links.random and place not in subscripted

    firm = same + [pair for pair in links.in_step if not any(map(is_bystander, pair))]
    firm_group = {place: group for group in _connected(firm) for place in group}
    groups = []
    for loose in _connected(same + links.in_step):
        # Labels join their columns, and the identity of a firm group joins its members.
        shared = [(Values(name), label) for name in _names_in(loose) for label in label_sets.get(name, ())]
        members = [(place, id(firm_group[place])) for place in loose if place in firm_group]
        parts = _connected([*shared, *members])
        parts = [part & loose for part in parts if labels_in(part)]
        groups += [loose] if len(parts) == 1 else parts
    return groups


def _connected(pairs: Iterable[tuple[Place, Place]]) -> list[set[Place]]:
    neighbours: dict[Place, list[Place]] = defaultdict(list)
    for first, second in pairs:
        neighbours[first].append(second)
        neighbours[second].append(first)
    groups = []
    while neighbours:
        group, waiting = set(), [next(iter(neighbours))]
        while waiting:
            place = waiting.pop()
            group.add(place)
            waiting += neighbours.pop(place, ())
        groups.append(group)
    return groups


def _numbering(known: list[Labels], columns: list[Factor]) -> Labels:
    """Labels that have numbers already, then those in an order that the user chose, then the rest."""
    chosen = sorted((factor.labels for factor in columns if factor.ordered), key=len, reverse=True)
    rest = in_natural_order(label for factor in columns for label in factor.labels)
    return tuple(dict.fromkeys(label for labels in (*known, *chosen, rest) for label in labels))


def _order_of_rows(labels: Labels, group: set[Place], keys: list[Factor], data: DataFile) -> Labels | None:
    """The order of a table that has one row for each label, if the model reads data along that axis.

    With `a[s] ~ dnorm(b * age[s], 1)`, subject s has to be the one in row s of the table of subjects.
    Its column of names is among the `keys`: the labels that the model itself never mentions.
    """
    arrays = ((data.values.get(place.name), place.number) for place in group if isinstance(place, Axis))
    lengths = {array.shape[axis] for array, axis in arrays if array is not None and axis < array.ndim}
    for key in keys:
        if key.codes.ndim == 1 and len(key.codes) in lengths and not np.isnan(key.codes).any():
            rows = tuple(key.words.tolist())
            if len(set(rows)) == len(rows) and set(rows) >= set(labels):
                return rows
    return None


def _numbers_as_labels(numbers: np.ndarray, labels: Labels) -> Factor | None:
    """Beside a column with `10` and `10b`, a column that has only `10` means that label."""
    codes = {to_number(label): code for code, label in enumerate(labels, 1)}
    if None not in codes or not all(number in codes for number in numbers[~np.isnan(numbers)].tolist()):
        return None
    renumbered = [codes.get(number, np.nan) for number in numbers.ravel().tolist()]
    return Factor(np.array(renumbered, np.float64).reshape(numbers.shape), labels)
