"""What a rule remembers between evaluations: how long it has held, and what is firing."""

from math import isfinite

import numpy as np

from cep_rules.language import Compiler
from cep_rules.nodes import Moment, Node
from cep_rules.rules import Rule
from cep_rules.vector import (
    ABSENT,
    FALSE,
    TRUE,
    UNKNOWN,
    Array,
    Join,
    Key,
    Layout,
    Vector,
    has,
    pick,
)
from model.alert import Alert

_SLACK_S = 1e-9  # so that ten steps of 0.1 s make a second


class Times:
    """A time for each series, which follows it when the layout changes."""

    def __init__(self, never: float) -> None:
        self._never = never
        self.layout = Layout()
        self.times: Array = np.empty(0)

    def on(self, layout: Layout) -> Array:
        if layout is not self.layout:
            self.times = pick(self.times, self.layout.find(layout.labels), self._never)
            self.layout = layout
        return self.times


class Sequence(Node):
    """The last step, where each earlier one held before the next, and all of it soon enough."""

    def __init__(self, steps: list[Node], within: float) -> None:
        self.children, self.shape, self._within = tuple(steps), steps[-1].shape, within
        self._joins = [Join() for _ in steps[1:]]
        # For each step, when the latest chain that has reached it began.
        self._began = [Times(-np.inf) for _ in steps]

    def compute(self, moment: Moment) -> Vector:
        now, results = moment.now, [moment.of(step) for step in self.children]
        # Backwards, so that a chain advances by one step in an evaluation.
        for index in range(len(results) - 1, 0, -1):
            step, earlier = results[index], self._began[index - 1]
            began = self._joins[index - 1].largest(
                earlier.times, earlier.layout, step.layout, -np.inf
            )
            reached = (step.state == TRUE) & (now - began <= self._within + _SLACK_S)
            mine = self._began[index].on(step.layout)
            np.maximum(mine, began, out=mine, where=reached)
        self._began[0].on(results[0].layout)[results[0].state == TRUE] = now
        layout, values, state = results[-1]
        complete = self._began[-1].times
        complete[state <= FALSE] = -np.inf
        return Vector(layout, values, np.where(complete > -np.inf, state, np.minimum(state, FALSE)))


class Watch:
    """One rule at work."""

    def __init__(self, rule: Rule, compiler: Compiler) -> None:
        self.rule = rule
        steps = [compiler.build(step) for step in rule.steps]
        self._node = steps[0] if rule.within is None else Sequence(steps, rule.within)
        self._clear = None
        parts = list(self._node.walk())
        self._shown = {part.caption: part for part in parts if part.caption}
        if rule.clear:
            clear = compiler.build(rule.clear)
            self._clear = clear, Join()
            parts += clear.walk()
        self.spans = {span for part in parts for span in part.spans}
        self._held = Times(np.inf)  # since when the expression has been true
        self._firing: dict[int, Alert] = {}  # by position
        self._quiet = True  # nothing is pending or firing

    def evaluate(self, moment: Moment) -> list[Alert]:
        result = layout, _, state = moment.of(self._node)
        if self._quiet and not has(state, TRUE):
            return []
        if layout is not self._held.layout:
            moved = layout.find(self._held.layout.labels[i] for i in self._firing).tolist()
            self._firing = dict(zip(moved, self._firing.values(), strict=True))
            self._firing.pop(-1, None)
        held, true = self._held.on(layout), state == TRUE
        held[state < UNKNOWN] = np.inf
        np.minimum(held, moment.now, out=held, where=true)
        self._end(moment, result)
        due = true & (held <= moment.now - self.rule.delay + _SLACK_S)
        if new := [i for i in due.nonzero()[0].tolist() if i not in self._firing]:
            self._start(moment, result, new)
        self._quiet = not self._firing and not (held < np.inf).any()
        return list(self._firing.values())

    def _end(self, moment: Moment, result: Vector) -> None:
        if not self._firing:
            return
        positions = np.array(list(self._firing))
        state = result.state[positions]
        if not (state != TRUE).any():
            return
        if self._clear is None:
            over = state < UNKNOWN
        else:
            clear, join = moment.of(self._clear[0]), self._clear[1]
            cleared = join.largest(clear.state, clear.layout, result.layout, ABSENT)[positions]
            over = (state == ABSENT) | ((state != TRUE) & (cleared == TRUE))
        self._held.times[positions[over]] = np.inf
        for position in positions[over].tolist():
            del self._firing[position]

    def _start(self, moment: Moment, result: Vector, positions: list[int]) -> None:
        rule, labels = self.rule, [result.layout.labels[i] for i in positions]
        figures = [{"value": value} for value in result.values[positions].tolist()]
        for caption, part in self._shown.items():
            layout, values, state = moment.of(part)
            if layout is result.layout:
                found = np.array(positions)
            else:
                found = layout.find(map(Key(part.shape.labels, include=True).of, labels))
            known = np.flatnonzero(pick(state, found, ABSENT) == TRUE)
            for i, value in zip(known.tolist(), values[found[known]].tolist(), strict=True):
                figures[i][caption] = value
        for position, its_labels, its_figures in zip(positions, labels, figures, strict=True):
            self._firing[position] = Alert(
                name=rule.name,
                labels=dict(its_labels),
                action=rule.action,
                since=moment.now,
                share=rule.share,
                keep=rule.keep,
                stretch=rule.stretch,
                values={name: v for name, v in its_figures.items() if isfinite(v)},  # for JSON
            )
