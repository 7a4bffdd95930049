"""Spells each QOperator out as dequantise, operate, quantise, so that both forms convert alike."""

from dataclasses import dataclass, replace
from typing import Any

from microdeploy.frontend.onnx.operation import Operation, make_operation


@dataclass(frozen=True)
class _Form:
    """Positions among the inputs. Each quantised one is followed by its scale and zero point."""

    type: str
    quantized: tuple[int, ...]
    # Of the output's scale, which its zero point follows.
    output: int
    bias: int | None = None


def _unary(type: str) -> tuple[str, _Form]:
    return f"com.microsoft.QLinear{type}", _Form(type, (0,), 3)


SPELLED_OUT = {
    "QLinearConv": _Form("Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": _Form("MatMul", (0, 3), 6),
    "com.microsoft.QGemm": _Form("Gemm", (0, 3), 7, bias=6),
    "com.microsoft.QLinearAdd": _Form("Add", (0, 3), 6),
    "com.microsoft.QLinearMul": _Form("Mul", (0, 3), 6),
    "com.microsoft.QLinearWhere": _Form("Where", (1, 4), 7),
    # Any number of inputs follow the output's scale and zero point.
    "com.microsoft.QLinearConcat": _Form("Concat", (), 0),
    **dict(
        map(
            _unary,
            ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax"),
        )
    ),
}


def spelled_out(operation: Operation) -> list[Operation]:
    if operation.type in ("com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear"):
        return [replace(operation, type=operation.proto.op_type, follows_schema=False)]
    form = SPELLED_OUT.get(operation.type)
    if form is None or not operation.outputs:
        return [operation]
    inputs, attributes = (*operation.inputs, *[""] * 9), dict(operation.attributes)
    parts: list[Operation] = []

    def add(type: str, *names: str, **options: Any) -> str:
        result = f"{operation.outputs[0]}/{len(parts)}"
        part = make_operation(type, names, [result], operation.source, **options)
        parts.append(replace(part, follows_schema=False))
        return result

    def filled_in(zero_point: str, like: str) -> str:
        """A zero point that is left out still has the type of the input."""
        return zero_point or add("CastLike", add("Constant", value_int=0), like)

    quantized = form.quantized or tuple(range(2, len(operation.inputs), 3))
    # Only weights have a scale for each channel.
    axis = 0 if form.type == "Conv" or attributes.get("transB") else -1
    real = [add("DequantizeLinear", *inputs[at : at + 3], axis=axis) for at in quantized]
    if form.type == "Where":
        real.insert(0, inputs[0])
    if form.bias is not None and inputs[form.bias]:
        scale = add("Mul", inputs[1], inputs[4])
        real.append(add("DequantizeLinear", inputs[form.bias], scale, axis=-1))
        if form.type == "Gemm":
            attributes["beta"] = attributes.get("alpha", 1.0)
    if attributes.pop("channels_last", 0):
        return [operation]
    if form.type == "Softmax":
        # `opset` says which of the two definitions of Softmax is meant.
        is_flat = attributes.pop("opset", 13) < 13
        axis = attributes.get("axis", -1)
        rows = add("Flatten", real[0], axis=axis) if is_flat else real[0]
        result = add("Softmax", rows, axis=-1 if is_flat else axis)
        shape = add("Shape", real[0]) if is_flat else ""
    else:
        result, shape = add(form.type, *real, **attributes), ""
    if inputs[form.output]:
        zero_point = filled_in(inputs[form.output + 1], inputs[quantized[0]])
        result = add("QuantizeLinear", result, inputs[form.output], zero_point)
    if shape:
        add("Reshape", result, shape)
    return [*parts[:-1], replace(parts[-1], outputs=operation.outputs)]
