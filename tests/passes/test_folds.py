"""What folds from TFLite, what only looks as if it could, and what a plug-in keeps from folding."""

from pathlib import Path

import numpy as np
import pytest

from kit.checks import compiled, validated
from kit.networks import Network
from kit.tflite_writer import options
from kit.twins import as_trained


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


def _arithmetic(net, name, *inputs):
    """In float. An input that is not a tensor becomes a constant."""
    inputs = [x if hasattr(x, "index") else net.constant(np.array(x, np.float32)) for x in inputs]
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    return net.operator(name, inputs, net.tensor(shape, "float32"))


def _transpose(net, x, *order):
    result = net.like(x, [x.shape[axis] for axis in order])
    return net.operator("TRANSPOSE", [x, net.constant(np.int32(order))], result)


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


def test_arithmetic_and_clamps_after_a_float_layer_leave_no_code(tmp_path):
    net = Network()
    image, gains = net.image((1, 5, 4, 3), "float32"), np.array([0.5, -2, 0, 1.5])

    def then(x, *steps):
        for name, *operands in steps:
            x = _arithmetic(net, name, x, *operands)
        return x

    first = _transpose(net, net.conv(image, 4), 0, 3, 1, 2)
    outputs = [
        then(net.conv(image, 4), ("MUL", gains), ("ADD", gains), ("RELU",)),
        then(net.depthwise(image), ("SUB", gains[:3]), ("DIV", 0.7), ("RELU6",)),
        then(net.dense(image, 4), ("MAXIMUM", -0.3), ("MINIMUM", 0.4), ("RELU",)),
        _arithmetic(net, "SUB", gains, _arithmetic(net, "MUL", 3, net.conv(image, 4))),
        _transpose(net, then(first, ("MUL", gains.reshape(4, 1, 1)), ("RELU",)), 0, 2, 3, 1),
        then(net.pool(image, "MAX", 2), ("RELU_N1_TO_1",)),
    ]
    _, metadata = validated(net.save(tmp_path / "folds.tflite", *outputs), "host", "--per-layer")
    assert len([group for group in _operator_groups(metadata) if group]) == len(outputs)


def test_arithmetic_that_a_layer_cannot_take_is_still_right(tmp_path):
    net = Network()
    image = net.image((1, 4, 4, 3), "float32")
    shared, gains = net.conv(image, 4), np.array([0.5, -2, 3, 1.5])
    outputs = [
        shared,
        _arithmetic(net, "MUL", shared, gains),
        _arithmetic(net, "RELU", shared),
        _arithmetic(net, "MUL", net.conv(image, 4, activation="RELU"), gains),
        _arithmetic(net, "ADD", net.conv(image, 4), gains.reshape(4, 1)),
        _arithmetic(net, "ADD", net.conv(image, 1), gains),
        _arithmetic(net, "MUL", _transpose(net, net.conv(image, 4), 0, 3, 1, 2), gains),
        _arithmetic(net, "DIV", gains, _arithmetic(net, "ADD", net.conv(image, 4), 20)),
        _arithmetic(net, "MAXIMUM", net.conv(image, 4), gains),
    ]
    validated(net.save(tmp_path / "lookalikes.tflite", *outputs))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_transposes_cancel_join_or_become_an_order_of_weights(dtype, tmp_path):
    net = Network()
    x, y = (net.image((1, 5, 4, 6), dtype) for _ in range(2))

    def first(x):
        return _transpose(net, x, 0, 3, 1, 2)

    def shuffled(x):
        groups = _transpose(net, net.reshape(first(x), (1, 2, 3, 5, 4)), 0, 2, 1, 3, 4)
        return _transpose(net, net.reshape(groups, (1, 6, 5, 4)), 0, 2, 3, 1)

    border = [[0, 0], [0, 0], [1, 1], [1, 1]]
    outputs = [
        _transpose(net, net.add(first(x), first(y)), 0, 2, 3, 1),
        net.conv(_transpose(net, _pad(net, first(x), border), 0, 2, 3, 1), 3, padding="VALID"),
        net.dense(net.reshape(first(y), (1, 120)), 7),
        shuffled(y),
    ]
    _, metadata = validated(net.save(tmp_path / "transposes.tflite", *outputs))
    names = [function["name"] for function in metadata["functions"] if function["source_ops"]]
    assert len(names) == len(outputs)
    assert sum("transpose" in name for name in names) == 1


SPY = """
import json
from microdeploy.plugin import *
plugin = Plugin("spy")

@plugin.layers(Conv)
def conv(target, conv):
    with open("offered.txt", "a") as file:
        print(json.dumps([conv.weights.shape, str(conv.weights.dtype), conv.padding]), file=file)
"""


@pytest.mark.parametrize("taken", ["PAD", "MUL", "ADD", "RELU", "TRANSPOSE", "CONV_2D"])
def test_no_fold_swallows_an_operator_that_a_plugin_takes(taken, tmp_path):
    net = Network()
    x = _pad(net, net.image((1, 4, 4, 3), "float32"), [[0, 0], [1, 1], [1, 1], [0, 0]])
    x = _arithmetic(net, "MUL", net.conv(x, 2, padding="VALID"), np.array([2, 3]))
    x = _transpose(net, _arithmetic(net, "RELU", _arithmetic(net, "ADD", x, 1)), 0, 3, 1, 2)
    model = net.save(tmp_path / "net.tflite", net.dense(net.reshape(x, (1, 32)), 3))
    rule = f"plugin.operator('{taken}')(lambda target, operator: Kernel(body=';'))"
    Path("spy.py").write_text(SPY + rule)
    functions = compiled(model, "--plugin", "spy.py")["functions"]
    groups = [[op["type"] for op in function["source_ops"]] for function in functions]
    assert [group for group in groups if taken in group] == [[taken]]
    assert "plugin" in functions[groups.index([taken])]


def test_plugins_see_layers_after_the_folds_and_before_our_own_rewrites(tmp_path):
    def without_a_channel(weights):
        weights[1] = 0

    net = Network()
    x = _pad(net, net.image((1, 4, 4, 3)), [[0, 0], [1, 2], [0, 1], [0, 0]])
    x = net.conv(x, 4, padding="VALID", edit=without_a_channel)
    y = net.conv(x, 2, 1, per_channel=False, edit=as_trained)
    net.graph.tensors[net.graph.operators[-1].inputs[1]].quantization.zeroPoint += 3
    Path("spy.py").write_text(SPY)
    compiled(net.save(tmp_path / "net.tflite", y), "--plugin", "spy.py")
    assert Path("offered.txt").read_text().splitlines() == [
        '[[4, 3, 3, 3], "int8", [1, 0, 2, 1]]',
        '[[2, 1, 1, 4], "int16", [0, 0, 0, 0]]',
    ]
