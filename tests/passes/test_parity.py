"""One network gets the same kernels from TFLite and from ONNX, and right results from both."""

import pytest

from kit.checks import compiled, validated
from kit.twins import Twins


def classifier(t):
    x = t.pool(t.conv(t.input(1, 12, 12, 3), 8, stride=2, activation="RELU"), "MAX", 2)
    return t.softmax(t.dense(t.flatten(x), 5))


def separable(t):
    x = t.depthwise(t.input(1, 8, 8, 8), stride=2, activation="RELU6")
    return t.conv(x, 12, 1, activation="RELU6")


def residual(t):
    x = t.conv(t.input(1, 6, 6, 4), 8, activation="RELU")
    return t.add(x, t.conv(x, 8), "RELU")


def perceptron(t):
    return t.sigmoid(t.dense(t.relu(t.dense(t.input(2, 24), 16)), 4))


def padded(t):
    return t.conv(t.pad(t.input(1, 8, 8, 4), 0, 1), 6, stride=2, padding="VALID")


def dilated(t):
    return t.dilated(t.input(1, 10, 8, 4), 4)


def transposed_around_a_relu(t):
    x = t.there_and_back(t.conv(t.input(1, 6, 5, 4), 8), Twins.relu)
    return t.conv(t.there_and_back(x), 4, 1)


def transposed_around_a_sigmoid(t):
    x = t.there_and_back(t.conv(t.input(1, 6, 5, 4), 8), Twins.sigmoid)
    return t.conv(x, 4, 1)


def cropped(t):
    return t.conv(t.rows(t.conv(t.input(1, 8, 5, 4), 4), 2, 6), 4, 1)


def global_average(t):
    return t.dense(t.mean(t.conv(t.input(1, 6, 6, 4), 8, activation="RELU")), 3)


def grouped(t):
    return t.pool(t.conv(t.input(1, 6, 6, 8), 8, groups=2), "AVERAGE", 2)


def normalised(t):
    x = t.relu(t.batch_norm(t.conv(t.input(1, 6, 6, 3), 8)))
    return t.relu(t.batch_norm(t.dense(t.flatten(t.batch_norm(t.depthwise(x))), 6)))


# Each with the number of its layers that multiply.
COMMON = {
    classifier: 2,
    separable: 2,
    residual: 2,
    perceptron: 2,
    padded: 1,
    dilated: 1,
    transposed_around_a_relu: 2,
    cropped: 2,
    global_average: 2,
}
NETWORKS = {
    "int8": COMMON | {grouped: 1, transposed_around_a_sigmoid: 2},
    "uint8": COMMON,
    "float32": COMMON | {grouped: 1, normalised: 3},
}
FOLDED = {"PAD", "TRANSPOSE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "RELU", "MUL"}


def kernels(metadata):
    return [(f["kernel"], f["macs"], f["uses_float"]) for f in metadata["functions"]]


@pytest.mark.parametrize(
    ("dtype", "network"), [(dtype, network) for dtype in NETWORKS for network in NETWORKS[dtype]]
)
def test_both_formats_get_the_same_kernels(dtype, network, tmp_path):
    twins = Twins(dtype)
    models = twins.save(tmp_path / "net", network(twins))
    tflite, onnx = (compiled(m, "--cpu", "cortex-m4", out=m.stem) for m in models)
    assert kernels(tflite) == kernels(onnx)
    for size in ("ram_bytes", "constants_bytes"):
        assert tflite["memory"][size] == onnx["memory"][size]
    layers = [function for function in tflite["functions"] if function["macs"]]
    assert len(layers) == NETWORKS[dtype][network]
    assert all(layer["kernel"] != "tvm_loops" for layer in layers)
    in_layers = {op["index"] for layer in layers for op in layer["source_ops"]}
    with_code = [op for function in tflite["functions"] for op in function["source_ops"]]
    assert all(op["index"] in in_layers for op in with_code if op["type"] in FOLDED)


@pytest.mark.parametrize("dtype", NETWORKS)
def test_both_formats_agree_with_their_references(dtype, tmp_path):
    """The networks stand side by side in one model, which spares a firmware for each."""
    twins = Twins(dtype)
    models = twins.save(tmp_path / "all", *(network(twins) for network in NETWORKS[dtype]))
    tflite, onnx = (validated(model, "mps2_an386", "--samples", 3)[0] for model in models)
    assert onnx["reference"].startswith("ONNX Runtime")
    if dtype == "int8":
        assert tflite["reference"].startswith("TFLite Micro") and tflite["largest_error"] == 0
