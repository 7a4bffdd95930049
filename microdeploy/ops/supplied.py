"""A kernel that a plug-in supplied, on its way through the graph."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microdeploy.ops.graph import GraphBuilder, Value, dtype_of, shape_of
from microdeploy.ops.layer import Layer
from microdeploy.options import CompileOptions
from microdeploy.plugin import Target
from microdeploy.plugin.loaded import Answer
from microdeploy.program import Candidate, Constant, Scope, Shape

# For each product and each output element, where a plug-in gives no estimate: plain C loops.
_CYCLES_PER_STEP = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Supplied(Layer):
    label: str = "supplied"
    plugin: str
    function: str
    body: str
    # The shape and type of each output.
    results: tuple[tuple[Shape, str], ...]
    # The name, shape and type of each constant, and their bytes end to end.
    constants: tuple[tuple[str, Shape, str], ...]
    data: np.ndarray
    scratch_bytes: int
    leads: tuple[int | None, ...]
    products: int
    cycles: int

    @property
    def result_types(self) -> list[tuple[Shape, str]]:
        return list(self.results)

    def kernel(self, options: CompileOptions) -> Candidate:
        code = next(plugin.code for plugin in options.plugins if plugin.name == self.plugin)
        constants, start = [], 0
        for name, shape, dtype in self.constants:
            array = np.frombuffer(self.data, dtype, math.prod(shape), start)
            constants.append(Constant(name, array.reshape(shape).copy()))
            start += array.nbytes
        types = [self.dtype, *(dtype for _, dtype in self.results)]
        texts = [*types, self.body, *(text for _, text in code.files)]

        def render(scope: Scope) -> str:
            for constant in constants:
                scope.constant(constant)
            return self.body

        return Candidate(
            f"{self.plugin}.{self.function}",
            render,
            constant_bytes=start,
            scratch_bytes=self.scratch_bytes,
            macs=self.products,
            cycles=self.cycles,
            leads=self.leads,
            uses_float=any(re.search(r"\b(float(32|64)?|double)\b", text) for text in texts),
            plugin=code,
        )


def target_of(options: CompileOptions) -> Target:
    return Target(cpu=options.cpu.name, optimize=options.optimize)


def emit_supplied(
    graph: GraphBuilder,
    answer: Answer,
    stem: str,
    inputs: Sequence[Value],
    results: Sequence[tuple[Shape, str]],
    macs: int = 0,
) -> Value:
    """The result is a tuple if there are several outputs."""
    kernel = answer.kernel
    steps = macs + sum(math.prod(shape) for shape, _ in results)
    packed = b"".join(array.tobytes() for array in kernel.constants.values())
    layer = Supplied(
        input_shape=shape_of(inputs[0]) if inputs else (),
        dtype=dtype_of(inputs[0]) if inputs else results[0][1],
        label=stem,
        plugin=answer.plugin,
        function=answer.function,
        body=textwrap.dedent(kernel.body).strip(),
        results=tuple(results),
        constants=tuple((name, a.shape, str(a.dtype)) for name, a in kernel.constants.items()),
        data=np.frombuffer(packed or bytes(1), np.uint8),
        scratch_bytes=kernel.scratch_bytes,
        leads=(kernel.lead,) * len(inputs),
        products=macs,
        cycles=steps * _CYCLES_PER_STEP if kernel.cycles is None else kernel.cycles,
    )
    return layer.emit(graph, *inputs)
