"""Cumulative sums, as one pass with the total in a register."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as script

from microdeploy.ops.elements import Element
from microdeploy.ops.formulas import Operand, are_known
from microdeploy.ops.graph import GraphBuilder


@dataclass(frozen=True)
class RunningSum:
    axis: int
    # Whether each total leaves out its own element.
    exclusive: bool
    reverse: bool
    # The product instead, for elements that are not known yet.
    multiplies: bool = False
    # From an element to a term of the sum, and from a total back to an element.
    term: Callable[[Element], Element] = lambda value: value
    finish: Callable[[Element], Element] = lambda value: value

    def apply(self, graph: GraphBuilder, data: Operand) -> Operand:
        return self._fold(data) if are_known(data) else graph.compute("cumsum", self._define, data)

    def _fold(self, data: np.ndarray) -> np.ndarray:
        flipped = (self.axis,) if self.reverse else ()
        terms = np.insert(self.term(np.flip(data, flipped)), 0, 0, self.axis)
        totals = np.cumsum(terms, self.axis, terms.dtype)
        return self.finish(np.flip(np.delete(totals, -self.exclusive, self.axis), flipped))

    def _define(self, data: Any) -> Any:
        # Buffers of our own, since those that TE declares have an unknown offset.
        source, target = (tirx.decl_buffer(data.shape, data.dtype, name) for name in ("in", "out"))
        return te.extern(
            [data.shape],
            [data],
            lambda *_: self._loops(source, target),
            "cumsum",
            in_buffers=[source],
            out_buffers=[target],
        )

    def _loops(self, source: Any, target: Any) -> Any:
        shape = [int(extent) for extent in source.shape]
        length, inner = shape[self.axis], math.prod(shape[self.axis + 1 :])
        with IRBuilder() as builder:
            elements, results = script.buffer_proxy(source), script.buffer_proxy(target)
            with script.serial(0, math.prod(shape) // length) as line:
                total = script.alloc_buffer((1,), self.term(elements[0]).ty.dtype)
                script.buffer_store(total, tirx.const(int(self.multiplies), total.dtype), [0])
                with script.serial(0, length) as step:
                    place = length - 1 - step if self.reverse else step
                    at = (line // inner * length + place) * inner + line % inner
                    term = self.term(elements[at])
                    added = total[0] * term if self.multiplies else total[0] + term
                    results[at] = self.finish(total[0] if self.exclusive else added)
                    script.buffer_store(total, added, [0])
            return builder.get()
