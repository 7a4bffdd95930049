"""Finds the float arithmetic that a user may not expect."""

from itertools import dropwhile

from microdeploy.cpus import find_cpu
from microdeploy.metadata import Argument, Function, Metadata, Operator

_NAMES_SHOWN = 8
_CONVERSIONS = ("CAST", "DEQUANTIZE", "QUANTIZE")
# TFLite's and ONNX's names, in small letters and without underscores.
_ONLY_MOVE_DATA = """
    batchtospacend broadcastto concat concatenation depthtospace dropout expand expanddims flatten
    gather gatherelements gathernd identity mirrorpad pack pad padv2 reshape reversev2 slice
    spacetobatchnd spacetodepth split splitv squeeze stridedslice tile transpose unpack unsqueeze
"""


def float_warnings(metadata: Metadata) -> list[str]:
    in_float = [function for function in metadata.functions if _in_float(function)]
    if not in_float or find_cpu(metadata.cpu).has("fpu"):
        return []
    names = ", ".join(function.name for function in in_float[:_NAMES_SHOWN])
    more = f" and {len(in_float) - _NAMES_SHOWN} more" if len(in_float) > _NAMES_SHOWN else ""
    return [
        f"{metadata.cpu} has no FPU, so the float arithmetic in {names}{more} runs in software, "
        "many times slower. Quantise the whole model, with its inputs and outputs."
    ]


def float_fallbacks(metadata: Metadata) -> list[Operator]:
    """The operators, other than conversions, that compute in float in a quantised model."""
    functions = metadata.functions
    if not any(_is_quantised(function) for function in functions):
        return []
    ops = {
        (op.subgraph, op.index): op
        for function in functions
        for op in _in_float(function)
        if "quantize" not in op.type.lower()
    }
    return list(ops.values())


def _in_float(function: Function) -> list[Operator]:
    """The source operators that do float arithmetic, and are not just fused with one that does."""
    ops = sorted(function.source_ops, key=lambda op: op.index) * function.uses_float
    # In TFLite, a float outside a function's first and last conversion is one of its arguments.
    if not _has_float(function.inputs):
        ops = list(dropwhile(lambda op: op.type not in _CONVERSIONS, ops)) or ops
    if not _has_float(function.outputs):
        ops = list(dropwhile(lambda op: op.type not in _CONVERSIONS, ops[::-1]))[::-1] or ops
    return [op for op in ops if op.type.lower().replace("_", "") not in _ONLY_MOVE_DATA.split()]


def _has_float(tensors: list[Argument]) -> bool:
    return any(tensor.dtype.startswith("float") for tensor in tensors)


def _is_quantised(function: Function) -> bool:
    tensors = (*function.inputs, *function.outputs)
    return any(tensor.dtype in ("int8", "uint8", "int16") for tensor in tensors)
