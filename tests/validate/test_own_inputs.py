"""Models that amplify a near tie are judged layer by layer, on the device's own tensors."""

import re
from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy
from kit.faults import plant
from kit.networks import Network
from kit.onnx_networks import OnnxGraph, quantize


def steep_network(path, form):
    g = OnnxGraph()
    x = g.Relu(g.conv(g.input(1, 3, 10, 10), 8, 3, 3, 3, pads=[1] * 4))
    x = g.Relu(g.Add(x, g.conv(x, 8, 8, 3, 3, pads=[1] * 4)))
    x = g.Gemm(g.Flatten(g.Relu(g.conv(x, 4, 8, 3, 3))), g.weights(4, 256) * 40, transB=1)
    return quantize(g.save(path, g.Softmax(x)), form)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_each_layer_of_quantised_onnx_is_held_to_one_step(form, tmp_path):
    flags = (steep_network(tmp_path / "net.onnx", form), "-o", "out", "--json")
    result = microdeploy("validate", *flags).json
    assert "own inputs: one step" in result["tolerance"]
    weighted = [layer for layer in result["layers"] if re.match("conv|dense", layer["function"])]
    assert len(weighted) == 4 and all(layer["difference"]["allowed"] == 1 for layer in weighted)
    last = weighted[2]["function"]
    plant(f"net_quantized_{last}", "output[7] += output[7] < 0 ? 3 : -3;")
    layers = microdeploy("validate", *flags, status=1).json["layers"]
    assert [layer["function"] for layer in layers if layer["verdict"] == "differs"] == [last]


def test_of_much_data_the_first_samples_are_judged_by_layer(tmp_path):
    np.save("data.npy", np.float32(np.random.default_rng(0).uniform(-1, 1, (18, 1, 3, 10, 10))))
    flags = (steep_network(tmp_path / "net.onnx", "QDQ"), "--data", "data.npy", "--json")
    assert "After the first 16 samples" in microdeploy("validate", *flags).json["tolerance"]
    assert "After" not in microdeploy("validate", *flags, "--per-layer").json["tolerance"]


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_shuffle_of_four_axes_raises_no_false_alarm(is_quantized, tmp_path):
    g = OnnxGraph()
    x = g.Reshape(g.conv(g.input(1, 3, 3, 5), 8, 3, 1, 1), np.int64([2, 4, 3, 5]))
    x = g.Sigmoid(g.Reshape(g.Transpose(x, perm=[1, 0, 2, 3]), np.int64([1, 8, 3, 5])))
    model = g.save(tmp_path / "net.onnx", g.conv(x, 2, 8, 1, 1))
    result = microdeploy("validate", quantize(model) if is_quantized else model, "--json").json
    assert result["layers"][-1]["verdict"] == "agrees"


def test_a_sine_that_differs_in_its_last_bits_may_round_the_other_way(tmp_path):
    net = Network()
    x = net.image((1, 2000), "float32")
    sine = net.operator("SIN", [x], net.like(x))
    rounded = net.operator("QUANTIZE", [sine], net.tensor(x.shape, "int16", 1 / 32767))
    flags = (
        net.save(tmp_path / "net.tflite", net.dense(rounded, 8, gain=5)),
        "-o",
        "out",
        "--json",
    )
    microdeploy("generate", *flags)
    layers = Path("out/model/src/net_layers.c")
    source = layers.read_text()
    # As another C library's might.
    layers.write_text(source.replace("sinf(", "1.0000002f * sinf("))
    assert "board's own inputs" in microdeploy("validate", *flags).json["tolerance"]
    layers.write_text(source.replace("sinf(", "1.0002f * sinf("))
    assert "sin" in microdeploy("validate", *flags, status=1).json["first_difference"]["function"]
