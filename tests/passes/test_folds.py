"""PAD and the dilation idiom become part of a convolution, and a detour through float a table."""

import numpy as np
import pytest

from kit.checks import validated
from kit.networks import Network
from kit.tflite_writer import options


def _pad(net, x, border, fill=None):
    padded = net.like(x, np.add(x.shape, np.sum(border, axis=1)))
    inputs = [x, net.constant(np.int32(border))]
    if fill is None:
        return net.operator("PAD", inputs, padded)
    value = net.constant(np.array([fill], x.dtype), x.scale, x.zero_point)
    return net.operator("PADV2", [*inputs, value], padded)


def _dilated(net, x, block, border, convolve):
    """`border` is what the dilated convolution pads, before it is rounded up to whole blocks."""
    padded = np.add(x.shape[1:-1], np.sum(border, axis=1))
    crops = [[0, extra] for extra in -padded % block]
    shape = (x.shape[0] * np.prod(block), *-(-padded // block), x.shape[-1])
    inputs = [x, net.constant(np.int32(block)), net.constant(np.int32(np.add(border, crops)))]
    batched = net.like(x, shape)
    y = convolve(
        net.operator("SPACE_TO_BATCH_ND", inputs, batched, options("SpaceToBatchNDOptions"))
    )
    shape = (x.shape[0], *np.multiply(y.shape[1:-1], block) - np.sum(crops, axis=1), y.shape[-1])
    inputs = [y, inputs[1], net.constant(np.int32(crops))]
    return net.operator("BATCH_TO_SPACE_ND", inputs, net.like(y, shape))


def _conv_1d(net, x, unit_axis=1):
    shape, size = list(x.shape), [3]
    shape.insert(unit_axis, 1)
    size.insert(unit_axis - 1, 1)
    y = net.conv(net.reshape(x, shape), 4, tuple(size), padding="VALID")
    return net.reshape(y, np.delete(y.shape, unit_axis))


def _operator_groups(metadata):
    return [{op["type"] for op in function["source_ops"]} for function in metadata["functions"]]


@pytest.mark.parametrize(("dtype", "board"), [("int8", "mps2_an386"), ("float32", "host")])
def test_each_idiom_is_one_convolution(dtype, board, tmp_path):
    net = Network()
    image, signal = net.image((1, 9, 8, 4), dtype), net.image((1, 11, 3), dtype)
    causal = [[0, 0], [4, 0], [0, 0]]
    outputs = [
        net.conv(_pad(net, image, [[0, 0], [0, 1], [2, 1], [0, 0]]), 5, stride=2, padding="VALID"),
        net.depthwise(_pad(net, image, [[0, 0], [1, 1], [1, 1], [0, 0]]), padding="VALID"),
        _conv_1d(net, _pad(net, signal, [[0, 0], [2, 0], [0, 0]])),
        _dilated(net, image, [2, 3], [[2, 2], [3, 3]], lambda x: net.conv(x, 3, padding="VALID")),
        _dilated(net, image, [2, 2], [[0, 0], [0, 0]], lambda x: net.depthwise(x, padding="VALID")),
        _dilated(net, signal, [4], [[4, 4]], lambda x: _conv_1d(net, x, unit_axis=2)),
        _dilated(net, _pad(net, signal, causal), [2], [[0, 0]], lambda x: _conv_1d(net, x)),
    ]
    _, metadata = validated(net.save(tmp_path / "idioms.tflite", *outputs), board)
    groups = [group for group in _operator_groups(metadata) if group]
    assert len(groups) == len(outputs)
    assert all(group & {"CONV_2D", "DEPTHWISE_CONV_2D"} for group in groups)


def test_what_only_looks_like_an_idiom_is_still_right(tmp_path):
    net = Network()
    x = net.image((1, 6, 6, 3))
    border = [[0, 0], [1, 1], [1, 1], [0, 0]]
    shared = _pad(net, x, border)
    outputs = [
        shared,
        net.conv(shared, 2, padding="VALID"),
        net.conv(shared, 2, padding="SAME"),
        net.conv(shared, 2, 1, padding="VALID"),
        net.conv(net.reshape(shared, (1, 4, 16, 3)), 2, padding="VALID"),
        net.conv(_pad(net, x, border, fill=40), 2, padding="VALID"),
        net.conv(_pad(net, x, [[0, 0], [1, 1], [0, 0], [1, 0]]), 2, padding="VALID"),
        _dilated(net, x, [2, 2], [[0, 0], [0, 0]], lambda y: net.conv(y, 2, padding="SAME")),
        _dilated(
            net, x, [2, 2], [[2, 2], [2, 2]], lambda y: net.conv(y, 2, stride=2, padding="VALID")
        ),
    ]
    validated(net.save(tmp_path / "lookalikes.tflite", *outputs))


def test_float_functions_between_bytes_become_tables(tmp_path):
    net = Network()
    x = net.input((2, 500), "int8", 0.031, -20)
    real = net.operator("DEQUANTIZE", [x], net.tensor(x.shape, "float32"))
    outputs = []
    for chain in ("SQUARE", "SQUARE SQRT", "ELU NEG", "SIN", "COS", "CEIL", "FLOOR", "ROUND"):
        y = real
        for name in chain.split():
            y = net.operator(name, [y], net.like(y))
        outputs.append(net.operator("QUANTIZE", [y], net.tensor(x.shape, "int8", 0.023, 7)))
    model = net.save(tmp_path / "detours.tflite", *outputs)
    result, metadata = validated(model, "host", "--per-layer")
    assert result["reference"].startswith("TFLite Micro")
    assert not any(function["uses_float"] for function in metadata["functions"])


def test_stale_shapes_mislead_tflite_micro_and_not_us(tmp_path):
    """With an open batch, the converter stores a batch of 1 for what SPACE_TO_BATCH_ND gives."""
    net = Network()
    y = _dilated(net, net.image((1, 12, 3)), [2], [[2, 2]], lambda x: _conv_1d(net, x))
    for tensor in net.graph.tensors:
        if tensor.buffer == 0:
            tensor.shape, tensor.shapeSignature = [1, *tensor.shape[1:]], [-1, *tensor.shape[1:]]
    result, _ = validated(net.save(tmp_path / "stale.tflite", y))
    assert result["reference"].startswith("LiteRT")
    assert "disagree" in result["notes"][0]
    assert result["largest_error"] == 0
