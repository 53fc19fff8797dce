"""What an expression gives at one moment: a value and a state for each set of labels."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Labels = tuple[tuple[str, str], ...]  # sorted by name

# Prometheus only has TRUE and "not in the result". In this order, `and` is min and `or` is max.
ABSENT, FALSE, UNKNOWN, TRUE = (np.array(n, np.int8) for n in range(4))


class Layout:
    """The labels of each position. Replaced, never changed, so work on labels can be cached."""

    def __init__(self, labels: Iterable[Labels] = ()) -> None:
        self.labels = tuple(labels)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def index(self) -> dict[Labels, int]:
        return {labels: i for i, labels in enumerate(self.labels)}

    def find(self, wanted: Iterable[Labels]) -> Array:
        """Where each is, or -1."""
        index = self.index
        return np.array([index.get(labels, -1) for labels in wanted], np.intp)


class Vector(NamedTuple):
    layout: Layout
    values: Array  # meaningful where the state is TRUE
    state: Array


def has(state: Array, which: Array) -> bool:
    # On a small fleet a search of the bytes is many times quicker than two numpy calls.
    return which.tobytes() in state.tobytes()


def pick(array: Array, positions: Array, fill: Any) -> Array:
    """The given positions of the last axis, with `fill` for -1."""
    filler = np.full((*array.shape[:-1], 1), fill, array.dtype)
    return np.concatenate((array, filler), axis=-1)[..., positions]


class Key(NamedTuple):
    """Which labels count, as in `on` and `by`, or `ignoring` and `without`."""

    names: frozenset[str] = frozenset()
    include: bool = False

    def of(self, labels: Labels) -> Labels:
        return tuple(pair for pair in labels if (pair[0] in self.names) == self.include)

    def among(self, names: frozenset[str]) -> frozenset[str]:
        return names & self.names if self.include else names - self.names

    def group(self, layout: Layout) -> tuple[Layout, Array]:
        """The distinct keys, and which of them each position has."""
        keys = [self.of(labels) for labels in layout.labels]
        groups = Layout(dict.fromkeys(keys))
        return groups, groups.find(keys)


def per_layout(work: Callable[..., Any]) -> Callable[..., Any]:
    """Repeat `work` only when series come or go."""
    return lru_cache(maxsize=1)(work)


class Join:
    """Carries figures from one layout to another: each position gets its partners' largest.

    With no key, partners are those that agree on the labels that both of them have.
    """

    def __init__(self, key: Key | None = None) -> None:
        self._key = key
        self._plans = per_layout(self._make_plans)

    def _make_plans(self, source: Layout, target: Layout) -> list[tuple[int, Array, Array]] | None:
        if self._key is not None:
            pairings = [(self._key, source, target)]
        else:
            pairings = [
                (Key(a & b, include=True), sources, targets)
                for a, sources in _by_names(source).items()
                for b, targets in _by_names(target).items()
            ]
        plans = []
        for key, sources, targets in pairings:
            groups, members = key.group(sources)
            if source is target and len(pairings) == 1 and len(groups) == len(source):
                return None
            # Outsiders go to a group of their own, and read one that stays empty.
            members = pick(members, sources.find(source.labels), len(groups))
            partners = groups.find(map(key.of, targets.labels))
            plans.append((len(groups), members, pick(partners, targets.find(target.labels), -1)))
        return plans

    def largest(self, figures: Array, source: Layout, target: Layout, fill: Any) -> Array:
        plans = self._plans(source, target)
        if plans is None:
            return figures
        found = np.full(len(target), fill, figures.dtype)
        for count, members, partners in plans:
            best = np.full(count + 2, fill, figures.dtype)
            np.maximum.at(best, members, figures)
            np.maximum(found, best[partners], out=found)
        return found


def _by_names(layout: Layout) -> dict[frozenset[str], Layout]:
    kinds: dict[frozenset[str], list[Labels]] = {}
    for labels in layout.labels:
        kinds.setdefault(frozenset(dict(labels)), []).append(labels)
    return {names: Layout(alike) for names, alike in kinds.items()}
