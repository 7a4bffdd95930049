"""The uint8 models of the first TensorFlow Lite converters."""

from dataclasses import replace
from typing import Any

from microdeploy.frontend.tflite.reader import Tensor
from microdeploy.frontend.tflite.registry import CONVERTERS, Node, adapts, convert
from microdeploy.ops.formulas import Operand
from microdeploy.ops.lookup import flipped

_THROUGH_INT8 = """
    ADD AVERAGE_POOL_2D EQUAL GREATER GREATER_EQUAL HARD_SWISH L2_NORMALIZATION LEAKY_RELU LESS
    LESS_EQUAL LOGISTIC LOG_SOFTMAX MAX_POOL_2D MEAN MUL NOT_EQUAL PRELU REDUCE_MAX REDUCE_MIN RELU
    RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SUB SUM TANH
"""


def _is_unsigned(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.dtype == "uint8" and tensor.is_quantized


def _lacks_own_form(node: Node) -> bool:
    dtypes = CONVERTERS[node.operator.type].dtypes
    return bool(dtypes) and "uint8" not in dtypes and _is_unsigned(node.tensor(0))


@adapts(*_THROUGH_INT8.split(), kind="uint8", when=_lacks_own_form)
def as_int8(node: Node) -> list[Operand]:
    """uint8 is int8 moved by 128, zero point and all."""
    operator = node.operator
    if operator.type == "AVERAGE_POOL_2D":
        # Its ties round away from zero, which moves with the type.
        return [CONVERTERS[operator.type].convert(node)]
    values = tuple(
        flipped(node.graph, value) if _is_unsigned(tensor) else value
        for tensor, value in zip(operator.inputs, node.values, strict=True)
    )
    inputs, outputs = (tuple(map(_signed, side)) for side in (operator.inputs, operator.outputs))
    signed = replace(operator, inputs=inputs, outputs=outputs)
    results = convert(replace(node, operator=signed, values=values))
    return [
        flipped(node.graph, result) if _is_unsigned(tensor) else result
        for tensor, result in zip(operator.outputs, results, strict=True)
    ]


def _signed(tensor: Any) -> Any:
    if not _is_unsigned(tensor):
        return tensor
    return replace(tensor, dtype="int8", zero_points=tensor.zero_points - 128)
