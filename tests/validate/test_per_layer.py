from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy, public_model, require_board
from kit.faults import plant
from kit.networks import Network
from kit.onnx_networks import OnnxGraph, quantize
from kit.report_networks import pruned_network, random_inputs, tall_network
from microdeploy.validate.references import Job, expected_outputs

IMAGE = (1, 12, 10, 3)


def verdicts(result):
    return {layer["function"]: layer["verdict"] for layer in result["layers"]}


@pytest.mark.parametrize("board", ["host", "mps2_an386"])
def test_a_fault_in_one_row_of_a_middle_layer_is_located(tmp_path, board):
    require_board(board)
    options = (tall_network(tmp_path / "net.tflite"), "--board", board, "--optimize", "ram")
    options += ("-o", "out", "--samples", 2, "--per-layer")
    assert set(verdicts(microdeploy("validate", *options, "--json").json).values()) == {"agrees"}
    assert "a few rows at a time" in Path("out/model/src/net.c").read_text()
    row = "first_row <= 9 && 9 < first_row + row_count"
    plant("net_depthwise_1", f"if ({row}) output[(9 - first_row) * 128 + 2 * 16 + 5] ^= 1;")
    result = microdeploy("validate", *options, "--json", status=1).json
    first = result["first_difference"]
    assert verdicts(result)["conv_0"] == "agrees" and first["function"] == "depthwise_1"
    assert (first["difference"]["index"], first["difference"]["error"]) == ([0, 9, 2, 5], 1)
    text = microdeploy("validate", *options, status=1).stdout
    assert "first function that differs is depthwise_1 (#1 DEPTHWISE_CONV_2D" in text


def test_dropped_channels_are_skipped_and_the_rest_are_checked(tmp_path):
    options = (pruned_network(tmp_path / "net.tflite"), "-o", "out", "--per-layer", "--json")
    assert set(verdicts(microdeploy("validate", *options).json).values()) == {"agrees"}
    plant("net_conv_0", "output[4] ^= 8;")
    first = microdeploy("validate", *options, status=1).json["first_difference"]
    # Its fifth channel is the model's seventh.
    assert (first["function"], first["difference"]["index"]) == ("conv_0", [0, 0, 0, 6])


@pytest.mark.parametrize(
    "name",
    [
        "public/trained_lstm_int8.tflite",
        "converted/lstm_float.tflite",
        "converted/cnn_uint8_io.tflite",
        "converted/transformer.onnx",
    ],
)
def test_operators_of_several_functions_raise_no_false_alarm(name):
    result = microdeploy("validate", public_model(name), "--per-layer", "--samples", 3, "--json")
    assert "agrees" in verdicts(result.json).values()


def heads(g, x):
    return g.Mul(g.Transpose(g.Reshape(x, np.int64([2, 4, 15])), perm=[2, 0, 1]), 0.5)


def channel_shuffle(g, x):
    split = g.Transpose(g.Reshape(x, np.int64([1, 2, 4, 3, 5])), perm=[0, 2, 1, 3, 4])
    return g.conv(g.Sigmoid(g.Reshape(split, np.int64([1, 8, 3, 5]))), 2, 8, 1, 1)


def pixel_shuffle(g, x):
    return g.conv(g.LeakyRelu(g.DepthToSpace(x, blocksize=2)), 2, 2, 1, 1)


def flattened(g, x):
    return g.dense(g.Sigmoid(g.Flatten(x)), 3, 120)


def broadcast(g, x):
    return g.Add(x, g.weights(1, 1, 8, 1, 1))


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("head", [heads, channel_shuffle, pixel_shuffle, flattened, broadcast])
def test_a_transpose_that_waits_raises_no_false_alarm(head, is_quantized, tmp_path):
    g = OnnxGraph()
    model = g.save(tmp_path / "net.onnx", head(g, g.conv(g.input(1, 3, 3, 5), 8, 3, 1, 1)))
    model = quantize(model) if is_quantized else model
    result = microdeploy("validate", model, "--per-layer", "--samples", 2, "--json")
    assert "agrees" in verdicts(result.json).values()


def test_a_fault_is_located_in_whatever_order_the_device_keeps(tmp_path):
    g = OnnxGraph()
    model = g.save(tmp_path / "net.onnx", flattened(g, g.conv(g.input(1, 3, 3, 5), 8, 3, 1, 1)))
    options = (model, "-o", "out", "--per-layer", "--samples", 2, "--json")
    assert verdicts(microdeploy("validate", *options).json)["sigmoid_2"] == "agrees"
    plant("net_sigmoid_2", "output[2 * 40 + 3 * 8 + 6] += 1;")
    first = microdeploy("validate", *options, status=1).json["first_difference"]
    assert (first["function"], first["difference"]["index"]) == ("sigmoid_2", [0, 2, 3, 6])


def test_in_tflite_a_result_in_another_order_is_a_fault(tmp_path):
    net = Network()
    y = net.sigmoid(net.conv(net.image((1, 3, 3, 2)), 4, 1))
    options = (net.save(tmp_path / "net.tflite", y), "-o", "out", "--per-layer", "--json")
    microdeploy("validate", *options)
    swap = "output[i] = old[i / 4 % 3 * 12 + i / 12 * 4 + i % 4];"
    copy = "int8_t old[36]; memcpy(old, output, 36);"
    plant("net_pointwise_0", f"{copy} for (int i = 0; i < 36; ++i) {swap}")
    assert verdicts(microdeploy("validate", *options, status=1).json) == {"pointwise_0": "differs"}


def test_dumped_tensors_are_the_references(tmp_path):
    model, inputs = tall_network(tmp_path / "net.tflite"), random_inputs((1, 24, 8, 2), 2)
    np.save("in.npy", inputs)
    microdeploy("run", model, "--optimize", "ram", "--input", "in.npy", "--dump-tensors", "t.npz")
    expected = expected_outputs(Job(model, [[x] for x in inputs], 1, inspected=range(2)))
    with np.load("t.npz") as dumped:
        assert dumped.files == ["conv_0", "depthwise_1", "pointwise_2", "dense_3"]
        for operator, name in enumerate(dumped.files):
            for sample, tensors in enumerate(expected.intermediates):
                assert dumped[name][sample].tobytes() == tensors[operator][0].tobytes()


def test_accuracy_stands_beside_the_references(classifier):
    images = random_inputs(IMAGE, 4)
    outputs = expected_outputs(Job(classifier, [[x] for x in images], 2)).outputs
    labels = np.array([scores.argmax() for scores, _ in outputs])
    labels[3] = (labels[3] + 1) % 5
    np.savez("data.npz", images, labels=labels)
    options = (classifier, "-o", "out", "--data", "data.npz")
    assert "75.00% on the board, 75.00% in the" in microdeploy("validate", *options).stdout
    np.savetxt("one_hot.csv", np.eye(5)[labels], delimiter=",", header="a,b,c,d,e", comments="")
    plant("classifier_softmax_7", f"memset(output, 0, 5); output[{labels[0]}] = -1;")
    options += ("--labels", "one_hot.csv", "--samples", 1, "--json")
    assert microdeploy("validate", *options, status=1).json["accuracy"] == {
        "device": 0,
        "reference": 1,
    }


def test_bad_labels_are_refused(classifier):
    np.save("data.npy", random_inputs(IMAGE, 2))
    complaints = {"1\n": "1 labels, for 2 samples", "1\n5\n": "classes 0 to 4", "1\ncat": "cat"}
    for text, complaint in complaints.items():
        Path("labels.txt").write_text(text)
        options = (classifier, "--data", "data.npy", "--labels", "labels.txt")
        assert complaint in microdeploy("validate", *options, status=2).stderr
    assert "--data" in microdeploy("validate", classifier, "--labels", "x", status=2).stderr
