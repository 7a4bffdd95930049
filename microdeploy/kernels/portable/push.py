"""The circular buffer of a streaming model."""

import math

from microdeploy.cpus import Cpu
from microdeploy.ops.history import Push
from microdeploy.program import Candidate, Scope, size_in_bytes


def variants(layer: Push, _: Cpu) -> list[Candidate]:
    """One move shifts every history. What it drags across their ends is then overwritten."""
    shape, axis = layer.input_shape, layer.axis

    def render(scope: Scope) -> str:
        return scope.render(
            "kernels/portable/push.c.j2",
            histories=math.prod(shape[:axis]),
            length=shape[axis],
            entry=math.prod(shape[axis + 1 :]),
            size=size_in_bytes((), layer.dtype),
        )

    cycles = size_in_bytes(shape, layer.dtype)
    return [Candidate("push", render, cycles=cycles, code_bytes={None: 80}, leads=(0, None))]
