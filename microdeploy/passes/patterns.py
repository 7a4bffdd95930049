"""Folds as rules: a Relax pattern, and a function that says what stands for a match of it.

A rule builds its result from earlier values, and what it leaves unread is dropped. An operator
that a plug-in supplied is a layer of its own kind, so no pattern matches it.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax
from tvm.relax.dpl import is_call_dps_packed, is_op, wildcard

from microdeploy.ops.graph import GraphBuilder, Sources, Value, bindings, shape_of, sources_of
from microdeploy.ops.layer import Layer, is_call_to, layer_of
from microdeploy.passes.rewriting import graph_functions, rewrite

Pattern = Any
# A pattern has a fixed size, so these bound the rows of moves and the arguments that it matches.
_MOST_MOVES, _MOST_ARGUMENTS = 4, 8


def is_any(*names: str) -> Pattern:
    return reduce(operator.or_, (is_op(f"relax.{name}") for name in names))


def is_layer(*kinds: type[Layer], data: Pattern = None) -> Pattern:
    """`data` is the pattern of its first input."""
    rests = [[wildcard() for _ in range(count)] for count in range(_MOST_ARGUMENTS)]
    lists = [None] if data is None else [[data, *rest] for rest in rests]
    calls = (is_call_dps_packed(kind.symbol(), each) for kind in kinds for each in lists)
    return reduce(operator.or_, calls)


def moved(pattern: Pattern) -> Pattern:
    """`pattern`, or reshapes and transposes of it."""
    for _ in range(_MOST_MOVES):
        pattern |= is_any("reshape")(pattern, wildcard()) | is_any("permute_dims")(pattern)
    return pattern


def order_of(transpose: Value) -> tuple[int, ...]:
    rank, axes = len(shape_of(transpose)), transpose.attrs.axes
    return tuple(int(axis) % rank for axis in (range(rank)[::-1] if axes is None else axes))


def with_operands(graph: GraphBuilder, call: Value, *operands: Value) -> Value:
    """Emits `call` with other first arguments."""
    return graph.emit(tvm.ir.Call(call.op, [*operands, *call.args[len(operands) :]], call.attrs))


@dataclass(frozen=True)
class Trail:
    """A value, as reshapes and transposes of another."""

    origin: Value
    # The layer that writes the origin, if one does, and its inputs.
    layer: Any
    inputs: list[Value]
    # From the origin on: each variable, and the call that it is bound to.
    moves: Sequence[tuple[Value, Value]]
    # Whether more than one operator reads the origin, or any move of it.
    is_shared: bool

    @property
    def sources(self) -> Sources:
        """Those of the moves."""
        return tuple(source for variable, _ in self.moves for source in sources_of(variable))

    @property
    def all_sources(self) -> Sources:
        return (*sources_of(self.origin), *self.sources)

    @cached_property
    def positions(self) -> np.ndarray:
        """For each element of the value, where it is in the origin."""
        shape = shape_of(self.origin)
        positions = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        for variable, call in self.moves:
            if is_call_to(call, "relax.permute_dims"):
                positions = positions.transpose(order_of(call))
            positions = positions.reshape(shape_of(variable))
        return positions

    @property
    def keeps_order(self) -> bool:
        return bool(np.all(np.diff(self.positions.reshape(-1)) == 1))

    def from_layer(self, graph: GraphBuilder, layer: Layer) -> Value:
        """The same moves of `layer`, which does the origin's work and that of `graph.sources`."""
        value = layer.emit(graph.with_sources(sources_of(self.origin)), *self.inputs)
        for variable, call in self.moves:
            value = with_operands(graph.with_sources(sources_of(variable)), call, value)
        return value


@dataclass(frozen=True)
class Match:
    # Labels what it emits with the sources of the matched expression.
    graph: GraphBuilder
    call: Value
    # The expressions that read it.
    readers: Sequence[Value]
    _parts: dict[Pattern, Value]
    _sweep: "_Sweep"

    def __getitem__(self, pattern: Pattern) -> Value:
        """The variable or constant that a part of the pattern matched."""
        return self._parts[pattern]

    @property
    def layer(self) -> tuple[Any, list[Value]]:
        """The matched layer and its inputs. For any other call, None and its arguments."""
        return layer_of(self.call) or (None, list(self.call.args))

    def place(self, value: Value) -> int:
        """It grows with the order in which values are computed."""
        return self._sweep.places.get(value, -1)

    def trail(self, value: Value) -> Trail:
        moves: list[tuple[Value, Value]] = []
        while is_call_to(call := self.graph.producer(value), "relax.reshape", "relax.permute_dims"):
            moves.insert(0, (value, call))
            value = call.args[0]
        passed = (value, *(variable for variable, _ in moves))
        is_shared = any(len(self._sweep.readers[variable]) > 1 for variable in passed)
        layer, inputs = layer_of(call) or (None, [])
        return Trail(value, layer, inputs, moves, is_shared)

    def again(self, value: Value) -> Value:
        """What the rules make of a value that this rule has emitted."""
        graph = GraphBuilder(self.graph.blocks, sources_of(value))
        result = self._sweep.first_result(graph, graph.producer(value), ())
        return value if result is None else result


class Rule(NamedTuple):
    pattern: Pattern
    # Returns None where the match does not suit it after all.
    apply: Callable[[Match], Value | None]


def rule(pattern: Pattern) -> Callable[[Callable[[Match], Value | None]], Rule]:
    return partial(Rule, pattern)


def folding(*rules: Rule) -> Callable[[tvm.IRModule], tvm.IRModule]:
    """A pass that gives each binding, in order, to the first of the rules that takes it."""

    def apply(module: tvm.IRModule) -> tvm.IRModule:
        # A dead reader would make a value look shared.
        module = relax.transform.DeadCodeElimination()(module)
        return rewrite(module, _Sweep(module, rules).visit)

    return apply


class _Sweep:
    """TVM's own rewriter would drop the spans that carry the source operators."""

    def __init__(self, module: tvm.IRModule, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.places: dict[Value, int] = {}
        self.readers: dict[Value, list[Value]] = defaultdict(list)
        for _, function in graph_functions(module):
            for binding in bindings(function):
                for used in relax.analysis.free_vars(binding.value):
                    self.readers[used].append(binding.value)

    def visit(self, graph: GraphBuilder, variable: Value, value: Value) -> Value | None:
        if not isinstance(variable, relax.DataflowVar):
            return None
        result = self.first_result(graph, value, self.readers[variable])
        result = graph.emit(value) if result is None else result
        self.places.setdefault(result, len(self.places))
        self.readers[result] += self.readers[variable]
        return result

    def first_result(self, graph: GraphBuilder, value: Value, readers: Any) -> Value | None:
        # The matcher copies the bindings that it is given, so it gets only those within reach.
        upstream = {}
        for variable in relax.analysis.free_vars(value):
            for _ in range(2 * _MOST_MOVES + 2):
                if variable is None or (bound := graph.blocks.lookup_binding(variable)) is None:
                    break
                upstream[variable] = bound
                variable = next(iter(relax.analysis.free_vars(bound)), None)
        names = {bound: variable for variable, bound in upstream.items()}
        for each in self.rules:
            if found := each.pattern.extract_matched_expr(value, upstream):
                parts = {part: names.get(bound, bound) for part, bound in found.items()}
                if (result := each.apply(Match(graph, value, readers, parts, self))) is not None:
                    return result
        return None
