"""Lets an operator work on tensors in the order in which they are stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from microdeploy.frontend.onnx.tensors import Layout, Tensor
from microdeploy.ops.graph import constant_data


def leader(tensors: Sequence[Tensor]) -> Tensor:
    """The one that would cost most to transpose."""

    def weight(tensor: Tensor) -> tuple[bool, int, bool]:
        is_computed = constant_data(tensor.value) is None
        return is_computed, math.prod(tensor.shape), not tensor.layout.is_stored_order

    return max(tensors, key=weight)


def aligned(tensors: Sequence[Tensor]) -> tuple[list[Tensor], Callable[[Tensor], Tensor]]:
    """For an elementwise operator: its operands, and what gives its result the model's order."""
    rank = max(len(tensor.shape) for tensor in tensors)
    tensors = [t.reshaped((1,) * (rank - len(t.shape)) + t.shape) for t in tensors]
    lead = leader(tensors)
    positions = lead.layout.positions
    others = [tensor for tensor in tensors if math.prod(tensor.shape) > 1]
    if all(t.shape == lead.shape and (t.layout.positions == positions).all() for t in others):
        plain = Tensor.of(lead.value).layout
        scalar = Layout(plain.positions.reshape(-1)[:1].reshape(()))
        operands = [
            replace(t, layout=plain if t in others or t is lead else scalar) for t in tensors
        ]
        return operands, lambda result: replace(result, layout=lead.layout)
    order = lead.order
    return [tensor.transposed(order) for tensor in tensors], lambda result: result.restored(order)
