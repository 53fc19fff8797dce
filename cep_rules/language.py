"""From the text of an expression to its nodes. Whatever is not supported is refused by name."""

import re
from collections.abc import Callable, Collection, Mapping

import numpy as np
import promql_parser as promql

from cep_rules import nodes
from cep_rules.functions import FUNCTIONS
from cep_rules.nodes import AGGREGATIONS, ARITHMETIC, COMPARISONS, Node, Operator, Shape
from cep_rules.series import SERIES
from cep_rules.vector import Key, Labels
from config import did_you_mean

MAX_LENGTH = 4000
MAX_DEPTH = 100
MAX_WINDOW_S = 24 * 3600
CALLABLE = ("absent", "absent_over_time", *FUNCTIONS)

_QUOTED_OR_COMMENT = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|#.*"""
_VARIABLE = re.compile(rf"{_QUOTED_OR_COMMENT}|(\[\s*)?\$(\w*)")
_PUSHED = Shape(frozenset({"site", "service"}), frozenset({"site"}), frozenset({"service"}))
_CARDINALITY = promql.VectorMatchCardinality


class BadExpression(ValueError):
    pass


def variable(name: str, variables: Mapping[str, float]) -> float:
    if name not in variables:
        raise BadExpression(f"unknown var '${name}'{did_you_mean(name, variables)}")
    return variables[name]


def substitute(text: str, variables: Mapping[str, float]) -> str:
    """With each $var written out."""

    def written(found: re.Match[str]) -> str:
        if found[2] is None:
            return "" if found[0].startswith("#") else found[0]
        value = variable(found[2], variables)
        if found[1]:
            return f"[{value:.0f}s" if value % 1 == 0 else f"[{value * 1000:.0f}ms"
        return f"({value:.15g})" if value < 0 else f"{value:.15g}"

    if len(text) > MAX_LENGTH:
        raise BadExpression(f"longer than the limit of {MAX_LENGTH} characters")
    # Text pasted from a web page often has no-break spaces.
    return _VARIABLE.sub(written, text.replace("\N{NO-BREAK SPACE}", " ")).strip()


def _unsupported(what: str, known: Collection[str] = (), name: str = "") -> BadExpression:
    hint = did_you_mean(name, known) or (f"; use one of {', '.join(known)}" if known else "")
    return BadExpression(f"{what} is not supported{hint}")


def _listed(names: Collection[str]) -> str:
    return f"({', '.join(sorted(names))})"


class Compiler:
    """Expressions built by one compiler share their equal parts."""

    def __init__(self, events: Collection[str] = ()) -> None:
        self._events = events
        self._built: dict[str, Node] = {}

    def build(self, text: str) -> Node:
        try:
            tree = promql.parse(text)
        except ValueError as error:
            if unknown := re.match("unknown function with name '(.*)'", str(error)):
                name = unknown[1]
                raise _unsupported(f"the function {name}", CALLABLE + AGGREGATIONS, name) from None
            raise BadExpression(f"not valid PromQL ({error}): {text}") from None
        except BaseException as error:
            # The parser is Rust, and panics on a duration too large to hold. That must not end
            # an agent that is reloading.
            if type(error).__name__ != "PanicException":
                raise
            raise BadExpression(f"not valid PromQL ({error}): {text}") from None
        try:
            return self._vector(tree, 0)
        except OverflowError:
            raise BadExpression(f"a duration is out of range: {text}") from None

    def _vector(self, tree: promql.Expr, depth: int) -> Node:
        node = self._any(tree, depth)
        if isinstance(node, float):
            raise BadExpression(f"{tree} is only a number, where a series is needed")
        return node

    def _any(self, tree: promql.Expr, depth: int) -> Node | float:
        if depth > MAX_DEPTH:
            raise BadExpression(f"nested deeper than the limit of {MAX_DEPTH}")
        node = self._new(tree, depth + 1)
        if isinstance(node, float):
            return node
        if isinstance(tree, promql.VectorSelector | promql.Call | promql.AggregateExpr):
            node.caption = " ".join(tree.prettify().replace("{}", "").split())
        # The parser's text rounds windows to seconds, so they are told apart by their spans.
        spans = [sorted(span.seconds for span in part.spans) for part in node.walk()]
        return self._built.setdefault(f"{tree}{spans}", node)

    def _new(self, tree: promql.Expr, depth: int) -> Node | float:
        match tree:
            case promql.NumberLiteral():
                return tree.val
            case promql.ParenExpr():
                return self._any(tree.expr, depth)
            case promql.UnaryExpr():
                return _with_numbers(
                    Operator(np.multiply, False), self._any(tree.expr, depth), -1.0
                )
            case promql.VectorSelector():
                return self._selector(tree)
            case promql.AggregateExpr():
                return self._aggregate(tree, depth)
            case promql.BinaryExpr():
                return self._binary(tree, depth)
            case promql.Call():
                return self._call(tree, depth)
            case promql.MatrixSelector():
                raise BadExpression("a window needs a function around it, such as avg_over_time")
            case promql.SubqueryExpr():
                raise _unsupported("a subquery")
        raise _unsupported("a string outside a label matcher")

    def _selector(self, tree: promql.VectorSelector) -> nodes.Selector:
        for used, what in [
            (tree.offset is not None, "offset"),
            (tree.at is not None, "the @ modifier"),
            (tree.matchers.or_matchers, "`or` between label matchers"),
            (not tree.name, "a selector without a series name"),
        ]:
            if used:
                raise _unsupported(what)
        name, matchers = tree.name or "", tree.matchers.matchers
        if name in SERIES:
            labels = frozenset(SERIES[name].labels)
            shape = Shape(labels, labels, labels - {"site"} if "peer" in labels else labels)
        elif name in self._events:
            shape = _PUSHED
        else:
            hint = did_you_mean(name, [*SERIES, *self._events])
            raise BadExpression(
                f"unknown series '{name}'{hint or '; declare a pushed value under `events`'}"
            )
        _check_labels([m.name for m in matchers], shape.labels, name)
        fixed = {m.name for m in matchers if m.op == promql.MatchOp.Equal}
        shape = shape._replace(varying=shape.varying - fixed)
        return nodes.Selector(name, shape, [(m.name, _test(m)) for m in matchers])

    def _call(self, tree: promql.Call, depth: int) -> Node:
        name, args = tree.func.name, [_bare(arg) for arg in tree.args]
        if name not in CALLABLE:
            raise _unsupported(f"the function {name}", CALLABLE)
        if name == "absent":
            return nodes.Absent(self._vector(args[0], depth), _fixed(args[0]))
        window, *rest = args[::-1] if name == "quantile_over_time" else args
        if not isinstance(window, promql.MatrixSelector):
            raise _unsupported("a subquery")
        selector, seconds = self._selector(window.vector_selector), window.range.total_seconds()
        if seconds > MAX_WINDOW_S:
            raise BadExpression(f"a window may be up to {MAX_WINDOW_S // 3600}h long")
        if name == "absent_over_time":
            return nodes.AbsentOverTime(selector, seconds, _fixed(window.vector_selector))
        argument = self._any(rest[0], depth) if rest else 0.0
        assert isinstance(argument, float)
        if name == "quantile_over_time" and not 0 <= argument <= 1:
            raise BadExpression("a quantile is between 0 and 1, such as 0.95")
        return nodes.OverTime(FUNCTIONS[name], selector, seconds, argument)

    def _aggregate(self, tree: promql.AggregateExpr, depth: int) -> Node:
        how, modifier = str(tree.op), tree.modifier
        if how not in AGGREGATIONS:
            raise _unsupported(f"the aggregation {how}", AGGREGATIONS)
        of, key = self._vector(tree.expr, depth), Key(include=True)
        if modifier:
            _check_labels(modifier.labels, of.shape.labels, f"what {how} takes")
            key = Key(frozenset(modifier.labels), modifier.type == promql.AggModifierType.By)
        return nodes.Aggregate(how, of, key)

    def _binary(self, tree: promql.BinaryExpr, depth: int) -> Node | float:
        sign, modifier = str(tree.op), tree.modifier
        ufunc = (ARITHMETIC | COMPARISONS).get(sign)
        if ufunc is None and sign not in ("and", "or", "unless"):
            raise _unsupported(f"the operator {sign}")
        left, right = self._any(tree.lhs, depth), self._any(tree.rhs, depth)
        filters = sign in COMPARISONS and not (modifier and modifier.return_bool)
        if isinstance(left, float) or isinstance(right, float):
            assert ufunc
            return _with_numbers(Operator(ufunc, filters), left, right)
        key, many = _matching(modifier)
        _check_labels(key.names, left.shape.labels | right.shape.labels, f"either side of {sign}")
        if sign == "or":
            return nodes.Or(left, right, key)
        _check_partners(sign, left.shape, right.shape, key, grouped=ufunc is not None)
        if ufunc is None:
            return nodes.Filter(left, right, key, unless=sign == "unless")
        for side, node in enumerate((left, right)):
            if side != many and (loose := node.shape.varying - key.among(node.shape.varying)):
                raise BadExpression(
                    f"the {('left', 'right')[side]} side of {sign} may have several series, by "
                    f"{_listed(loose)}, for one partner; aggregate it, or use "
                    f"{('group_left', 'group_right')[side]}"
                )
        return nodes.Binary(Operator(ufunc, filters), left, right, key, many)


def _with_numbers(operator: Operator, left: Node | float, right: Node | float) -> Node | float:
    if isinstance(left, Node) and isinstance(right, float):
        return nodes.WithNumber(operator, left, right, number_first=False)
    if isinstance(right, Node) and isinstance(left, float):
        return nodes.WithNumber(operator, right, left, number_first=True)
    with np.errstate(all="ignore"):
        return float(operator.ufunc(left, right))


def _matching(modifier: promql.BinModifier | None) -> tuple[Key, int | None]:
    """The labels that partners share, and the side that may have many for one."""
    if modifier is None:
        return Key(), None
    if modifier.group_labels:
        raise _unsupported("a label list after group_left or group_right")
    if (modifier.fill_values.lhs, modifier.fill_values.rhs) != (None, None):
        raise _unsupported("fill")
    key, card = Key(), modifier.card
    if matching := modifier.matching:
        key = Key(frozenset(matching.labels), matching.type == promql.LabelModifierType.Include)
    return (
        key,
        0 if card == _CARDINALITY.ManyToOne else 1 if card == _CARDINALITY.OneToMany else None,
    )


def _check_partners(sign: str, left: Shape, right: Shape, key: Key, grouped: bool) -> None:
    a, b = left.under(key), right.under(key)
    if not (a.sure <= b.labels and b.sure <= a.labels):
        cure = f"{sign} on{_listed(left.labels & right.labels)}"
        if grouped:
            cure += " group_left" if len(left.labels) > len(right.labels) else " group_right"
        raise BadExpression(
            f"the sides of {sign} can never match: the left has the labels {_listed(a.labels)} "
            f"and the right {_listed(b.labels)}; write `{cure}`"
        )


def _check_labels(names: Collection[str], known: Collection[str], owner: str) -> None:
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"; it has {_listed(known)}"
            raise BadExpression(f"no label '{name}' on {owner}{hint}")


def _bare(tree: promql.Expr) -> promql.Expr:
    while isinstance(tree, promql.ParenExpr):
        tree = tree.expr
    return tree


def _fixed(tree: promql.Expr) -> Labels:
    """The labels that a selector's `=` matchers settle."""
    matchers = tree.matchers.matchers if isinstance(tree, promql.VectorSelector) else []
    equal = {m.name: m.value for m in matchers if m.op == promql.MatchOp.Equal and m.value}
    return tuple(sorted(equal.items()))


def _test(matcher: promql.Matcher) -> Callable[[str], bool]:
    regex = matcher.op in (promql.MatchOp.Re, promql.MatchOp.NotRe)
    wanted = matcher.op in (promql.MatchOp.Re, promql.MatchOp.Equal)
    if regex and re.search(r"\[\[|\[:\^?[a-z]+:\]", matcher.value):
        raise _unsupported("a nested or POSIX class, such as [[:alpha:]],")
    try:
        pattern = re.compile(matcher.value if regex else re.escape(matcher.value))
    except re.error as error:
        raise BadExpression(f"not a valid regular expression ({error}): {matcher}") from None
    return lambda value: (pattern.fullmatch(value) is not None) == wanted
