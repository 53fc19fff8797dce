"""The parts of a compiled expression. Each works on all of its series at once."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cep_rules.functions import FUNCTIONS, Function, Reading
from cep_rules.table import Table
from cep_rules.vector import (
    ABSENT,
    FALSE,
    TRUE,
    UNKNOWN,
    Array,
    Join,
    Key,
    Labels,
    Layout,
    Vector,
    has,
    per_layout,
    pick,
)
from cep_rules.windows import Span

COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    ">": np.greater,
    "<": np.less,
    ">=": np.greater_equal,
    "<=": np.less_equal,
}
ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "^": np.power,
}
AGGREGATIONS = ("sum", "avg", "min", "max", "count")

# Indexed by a state.
_FAILED = np.array([ABSENT, FALSE, UNKNOWN, FALSE])
_AND = np.array([FALSE, FALSE, UNKNOWN, TRUE])
_UNLESS = np.array([TRUE, TRUE, UNKNOWN, FALSE])


class Moment:
    """One evaluation, in which a part shared by several rules is computed once."""

    def __init__(
        self, tables: Mapping[str, Table], opened: Mapping[Span, float], now: float
    ) -> None:
        self.tables, self.opened, self.now = tables, opened, now
        self._results: dict[Node, Vector] = {}

    def of(self, node: "Node") -> Vector:
        result = self._results.get(node)
        if result is None:
            result = self._results[node] = node.compute(self)
        return result


class Shape(NamedTuple):
    """What is known of a result's labels before there are any samples."""

    labels: frozenset[str]  # that it may have
    sure: frozenset[str]  # that it always has
    varying: frozenset[str]  # that may differ between its series

    def under(self, key: Key) -> "Shape":
        return Shape(*map(key.among, self))


class Node:
    shape: Shape
    children: tuple["Node", ...] = ()
    spans: frozenset[Span] = frozenset()
    caption = ""  # set on the parts whose values an alert shows

    def compute(self, moment: Moment) -> Vector:
        raise NotImplementedError

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Selector(Node):
    def __init__(
        self, series: str, shape: Shape, tests: list[tuple[str, Callable[[str], bool]]]
    ) -> None:
        self.series, self.shape, self._tests = series, shape, tests
        self._chosen = per_layout(self._choose)

    def _choose(self, layout: Layout) -> tuple[Layout, Array]:
        chosen = Layout(
            labels
            for labels in layout.labels
            if all(test(dict(labels).get(name, "")) for name, test in self._tests)
        )
        return chosen, layout.find(chosen.labels)

    def narrow(self, whole: Vector) -> Vector:
        if not self._tests:
            return whole
        layout, positions = self._chosen(whole.layout)
        return Vector(layout, whole.values[positions], whole.state[positions])

    def compute(self, moment: Moment) -> Vector:
        return self.narrow(moment.tables[self.series].latest(self.series, moment.now))


class OverTime(Node):
    def __init__(self, function: Function, of: Selector, seconds: float, argument: float) -> None:
        self._function, self._of, self._seconds, self._argument = function, of, seconds, argument
        self.shape = of.shape
        self.spans = frozenset(function.spans(of.series, seconds))

    def compute(self, moment: Moment) -> Vector:
        series, now = self._of.series, moment.now
        table = moment.tables[series]
        _, values, state = table.latest(series, now)
        state = _FAILED.take(state)
        # Folding costs by the site, and most fleets have series that nobody reports.
        if not table.silent(series, now - self._seconds):
            reading = Reading(table, series, self._seconds, now)
            values, enough = self._function.compute(reading, self._argument)
            state = np.where(enough, TRUE, state)
        return self._of.narrow(Vector(table.layout, values, state))


class Absent(Node):
    def __init__(self, of: Node, labels: Labels) -> None:
        self.children = (of,)
        self._layout = Layout([labels])
        names = frozenset(name for name, _ in labels)
        self.shape = Shape(names, names, frozenset())

    def _state(self, moment: Moment) -> Array:
        return FALSE if has(moment.of(self.children[0]).state, TRUE) else TRUE

    def compute(self, moment: Moment) -> Vector:
        return Vector(self._layout, np.ones(1), self._state(moment).reshape(1))


class AbsentOverTime(Absent):
    def __init__(self, of: Selector, seconds: float, labels: Labels) -> None:
        super().__init__(OverTime(FUNCTIONS["count_over_time"], of, seconds, 0.0), labels)
        (self._span,) = self.children[0].spans

    def _state(self, moment: Moment) -> Array:
        # Just after a start, an empty window says nothing about the series.
        watched = moment.now - moment.opened[self._span] >= self._span.seconds
        state = super()._state(moment)
        return state if watched or state is FALSE else UNKNOWN


class Aggregate(Node):
    def __init__(self, how: str, of: Node, key: Key) -> None:
        self._how, self.children, self.shape = how, (of,), of.shape.under(key)
        self._groups = per_layout(key.group)

    def compute(self, moment: Moment) -> Vector:
        layout, values, state = moment.of(self.children[0])
        groups, members = self._groups(layout)
        size = len(groups)
        states = np.zeros(size, np.int8)
        np.maximum.at(states, members, state)
        known = state == TRUE
        members, values = members[known], values[known]
        result: Array
        if self._how in ("min", "max"):
            result = np.full(size, np.nan)
            (np.fmin if self._how == "min" else np.fmax).at(result, members, values)
        elif self._how == "count":
            result = np.bincount(members, minlength=size).astype(float)
        else:
            result = np.bincount(members, values, size).astype(float)
            if self._how == "avg":
                result /= np.bincount(members, minlength=size)
        return Vector(groups, result, states)


class Operator(NamedTuple):
    ufunc: np.ufunc
    filters: bool  # a comparison without `bool`

    def apply(self, layout: Layout, a: Array, b: Array, kept: Array, state: Array) -> Vector:
        result = self.ufunc(a, b)
        if self.filters:
            return Vector(layout, kept, np.where(result, state, _FAILED.take(state)))
        return Vector(layout, result.astype(float, copy=False), state)


class WithNumber(Node):
    def __init__(self, operator: Operator, of: Node, number: float, number_first: bool) -> None:
        self._operator, self._number, self._number_first = operator, np.array(number), number_first
        self.children, self.shape = (of,), of.shape

    def compute(self, moment: Moment) -> Vector:
        layout, values, state = moment.of(self.children[0])
        a, b = (self._number, values) if self._number_first else (values, self._number)
        return self._operator.apply(layout, a, b, values, state)


class Binary(Node):
    """Arithmetic or a comparison between partners. `many` is the side that has `group_`."""

    def __init__(
        self, operator: Operator, left: Node, right: Node, key: Key, many: int | None
    ) -> None:
        self._operator, self._key, self._many = operator, key, many
        self._plain = key == Key()
        self.children = left, right
        self.shape = left.shape.under(key) if many is None else self.children[many].shape
        self._pairs = per_layout(self._pair)

    def _pair(self, left: Layout, right: Layout) -> tuple[Layout, Array, Array]:
        many, one = (right, left) if self._many else (left, right)
        keys = [self._key.of(labels) for labels in many.labels]
        partners = Layout(map(self._key.of, one.labels)).find(keys)
        paired = np.flatnonzero(partners >= 0)
        layout = Layout((keys if self._many is None else many.labels)[i] for i in paired)
        if self._many:
            return layout, partners[paired], paired
        return layout, paired, partners[paired]

    def compute(self, moment: Moment) -> Vector:
        layout, a, a_state = moment.of(self.children[0])
        other, b, b_state = moment.of(self.children[1])
        if layout is not other or not self._plain:
            layout, left, right = self._pairs(layout, other)
            a, a_state, b, b_state = a[left], a_state[left], b[right], b_state[right]
        return self._operator.apply(layout, a, b, a, np.minimum(a_state, b_state))


class Filter(Node):
    """`and`, or `unless`."""

    def __init__(self, left: Node, right: Node, key: Key, unless: bool) -> None:
        self.children, self.shape = (left, right), left.shape
        self._join, self._allows = Join(key), _UNLESS if unless else _AND

    def compute(self, moment: Moment) -> Vector:
        left = moment.of(self.children[0])
        if not has(left.state, TRUE) and not has(left.state, UNKNOWN):
            return left
        right = moment.of(self.children[1])
        partner = self._join.largest(right.state, right.layout, left.layout, ABSENT)
        return Vector(left.layout, left.values, np.minimum(left.state, self._allows.take(partner)))


class Or(Node):
    def __init__(self, left: Node, right: Node, key: Key) -> None:
        self.children = left, right
        labels = left.shape.labels | right.shape.labels
        self.shape = Shape(labels, left.shape.sure & right.shape.sure, labels)
        self._join = None if key == Key() else Join(key)
        self._union = per_layout(self._unite)

    @staticmethod
    def _unite(left: Layout, right: Layout) -> tuple[Layout, Array, Array]:
        union = Layout(dict.fromkeys(left.labels + right.labels))
        return union, left.find(union.labels), right.find(union.labels)

    def compute(self, moment: Moment) -> Vector:
        layout, a, a_state = moment.of(self.children[0])
        other, b, b_state = moment.of(self.children[1])
        if self._join:
            covered = self._join.largest(a_state, layout, other, ABSENT) == TRUE
            b_state = np.where(covered, np.minimum(b_state, FALSE), b_state)
        if layout is not other:
            layout, left, right = self._union(layout, other)
            a, a_state = pick(a, left, np.nan), pick(a_state, left, ABSENT)
            b, b_state = pick(b, right, np.nan), pick(b_state, right, ABSENT)
        return Vector(layout, np.where(a_state == TRUE, a, b), np.maximum(a_state, b_state))
