"""Quantised ONNX models against ONNX Runtime."""

import json
import re

import numpy as np
import onnx
import pytest

from kit.checks import assert_matches_reference, microdeploy
from kit.onnx_networks import (
    OnnxGraph,
    assert_all_traced,
    labels_of,
    quantize,
    residual_network,
    signal_network,
)


def rounded(g, x, scale, zero_point):
    parameters = scale, np.int8(zero_point)
    return g.DequantizeLinear(g.QuantizeLinear(x, *parameters), *parameters)


def float_functions(metadata):
    return [function["name"] for function in metadata["functions"] if function["uses_float"]]


@pytest.mark.parametrize(
    ("network", "form", "activations", "weights", "per_channel"),
    [
        (residual_network, "QDQ", "QInt8", "QInt8", True),
        (residual_network, "QOperator", "QUInt8", "QUInt8", False),
        (signal_network, "QOperator", "QUInt8", "QInt8", True),
    ],
)
def test_networks_run_on_the_tuned_integer_kernels(
    network, form, activations, weights, per_channel, tmp_path
):
    model = quantize(network(tmp_path / "net.onnx"), form, activations, weights, per_channel)
    options = ["--per-layer"] if form == "QDQ" else []
    metadata = assert_matches_reference(model, "mps2_an386", *options)
    functions = metadata["functions"]
    assert float_functions(metadata) == [functions[0]["name"], functions[-1]["name"]]
    assert not any("transpose" in label for label in labels_of(metadata)[1:])
    assert all(function["kernel"] != "tvm_loops" for function in functions if function["macs"])
    assert ("repeat_channels" in labels_of(metadata)) == (weights == "QUInt8")
    assert_all_traced(metadata, len(onnx.load(model).graph.node))


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_single_layers_are_within_one_step(weights, tmp_path):
    g = OnnxGraph()

    def image():
        return g.input(1, 4, 7, 6)

    outputs = [
        g.conv(image(), 6, 4, 3, 3, pads=[1, 0, 2, 1], strides=[2, 1]),
        g.conv(image(), 8, 1, 3, 3, group=4, dilations=[2, 1]),
        g.ConvTranspose(image(), g.weights(4, 3, 3, 3), g.weights(3), strides=[2, 2]),
        g.Gemm(g.input(3, 20), g.weights(20, 7), g.weights(7)),
        g.MatMul(g.input(2, 3, 9), g.input(2, 9, 4)),
        g.Add(image(), g.input(4, 1, 1)),
        g.Mul(image(), image()),
        g.Sigmoid(image()),
        g.Softmax(image(), axis=1),
        g.GlobalAveragePool(image()),
        g.Concat(image(), image(), axis=1),
    ]
    model = quantize(g.save(tmp_path / "layers.onnx", *outputs), "QDQ", "QUInt8", weights)
    microdeploy("validate", model, "--save-golden", "golden.npz")
    microdeploy("validate", model, "--golden", "golden.npz")
    graph = onnx.load(model).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    steps = {
        node.output[0]: constants[node.input[1]] for node in graph.node if "Dequant" in node.op_type
    }
    margins = json.loads(str(np.load("golden.npz")["about"]))["tolerance"]["margins"]
    assert margins == [steps[name] for name in outputs]


def test_operators_between_roundings_stay_in_integers(tmp_path):
    g = OnnxGraph()
    x, window = rounded(g, g.input(1, 4, 7, 6), 0.008, 3), {"kernel_shape": [3, 3], "pads": [1] * 4}
    results = [
        g.AveragePool(x, **window),
        g.AveragePool(x, count_include_pad=1, **window),
        g.Relu(g.GlobalAveragePool(x)),
        g.Mul(x, g.HardSigmoid(g.Add(x, 0.5))),
        g.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1]),
        g.Flatten(g.ReduceMean(x, axes=[2, 3])),
        g.MaxPool(g.Tanh(x), **window),
        g.PRelu(x, g.weights(4, 1, 1)),
        g.Relu(g.batch_norm(x, 4)),
        g.Mul(g.weights(6), x),
    ]
    outputs = [g.QuantizeLinear(result, 0.003, np.uint8(90)) for result in results]
    metadata = assert_matches_reference(g.save(tmp_path / "pools.onnx", *outputs))
    assert len(float_functions(metadata)) == 1


def test_a_pad_and_a_symmetric_relu_are_part_of_the_convolution(tmp_path):
    g = OnnxGraph()
    x = rounded(g, g.Pad(rounded(g, g.input(1, 1, 9), 0.01, 5), [0, 0, 2, 0, 0, 0]), 0.01, 5)
    weights = g.DequantizeLinear(g.random.integers(-127, 128, (4, 1, 3), np.int8), 0.01)
    y = rounded(g, g.Relu(rounded(g, g.Conv(x, weights), 0.02, 0)), 0.02, 0)
    metadata = assert_matches_reference(g.save(tmp_path / "causal.onnx", y))
    assert len(metadata["functions"]) == 3
    assert_all_traced(metadata, len(g.nodes))


def test_integer_inputs_and_outputs_keep_their_type_and_scale(tmp_path):
    g = OnnxGraph()
    weights = g.random.integers(-127, 128, (5, 2, 3, 3), np.int8)
    scaled = (0.02, np.uint8(120)), (0.01, np.int8(0)), (0.05, np.uint8(131))
    y = g.QLinearConv(
        g.input(1, 2, 6, 6, dtype="uint8"), *scaled[0], weights, *scaled[1], *scaled[2]
    )
    metadata = assert_matches_reference(g.save(tmp_path / "bytes.onnx", y))
    ports = [
        (p["dtype"], p["shape"], p["zero_point"]) for p in metadata["inputs"] + metadata["outputs"]
    ]
    assert ports == [("uint8", [1, 2, 6, 6], 120), ("uint8", [1, 5, 4, 4], 131)]
    assert not float_functions(metadata)


def test_weights_stay_bytes_without_quantised_activations(tmp_path):
    g = OnnxGraph()
    x, weights = g.input(2, 64), g.random.integers(-127, 128, (2, 64, 32), np.int8)
    hidden = g.Relu(g.MatMul(x, g.DequantizeLinear(weights[0], g.random.uniform(0.01, 0.02, 32))))
    steps, scale, zero = g.DynamicQuantizeLinear(g.Concat(hidden, hidden, axis=1), outputs=3)
    y = g.Mul(g.Cast(g.MatMulInteger(steps, weights[1], zero), to=1), scale)
    metadata = assert_matches_reference(g.save(tmp_path / "hybrid.onnx", y))
    assert metadata["memory"]["constants_bytes"] < weights.size * 1.1


def test_an_operator_with_no_integer_form_falls_back_and_says_so(tmp_path):
    g = OnnxGraph()
    x = g.LayerNormalization(g.dense(g.input(1, 8), 6, 8), g.weights(6), g.weights(6))
    model = quantize(g.save(tmp_path / "norm.onnx", g.Softmax(g.dense(x, 3, 6))))
    result = microdeploy("validate", model, "-o", "out")
    assert "fall back to float" in result.stderr and "LayerNormalization" in result.stderr
    report = microdeploy("report", model, "-o", "out", "--json").json
    assert [op["type"] for op in report["float_fallbacks"]] == ["LayerNormalization"]


def test_the_tolerance_catches_a_wrong_layer(tmp_path):
    model = quantize(residual_network(tmp_path / "net.onnx"))
    microdeploy("generate", model, "-o", "out")
    constants = tmp_path / "out/model/src/net_quantized_constants.c"
    text = constants.read_text()
    first = re.search(r"_weights = \{+([^}]*)\}", text)
    constants.write_text(text.replace(first[1], "0"))
    microdeploy("validate", model, "-o", "out", status=1)


def test_a_pool_between_roundings_is_checked_and_moves_are_no_fallback(tmp_path):
    g = OnnxGraph()
    x = g.conv(g.Transpose(g.input(1, 6, 6, 2), perm=[0, 3, 1, 2]), 4, 2, 3, 3)
    model = quantize(g.save(tmp_path / "pool.onnx", g.MaxPool(x, kernel_shape=[2, 2])))
    layers = microdeploy("validate", model, "-o", "out", "--per-layer", "--json").json["layers"]
    assert [item["verdict"] for item in layers if "max_pool" in item["function"]] == ["agrees"]
    assert microdeploy("report", model, "--json").json["float_fallbacks"] == []


def test_blocks_that_do_not_cover_the_input_are_refused(tmp_path):
    g = OnnxGraph(21)
    y = g.DequantizeLinear(g.input(2, 8, dtype="int8"), g.input(2, 2), block_size=2)
    error = microdeploy("compile", g.save(tmp_path / "blocks.onnx", y), status=2).stderr
    assert "its blocks do not cover its input" in error
