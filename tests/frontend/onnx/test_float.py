"""Float ONNX models against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

from kit.checks import assert_matches_reference, microdeploy, public_model
from kit.onnx_networks import OnnxGraph, assert_all_traced, labels_of, residual_network

ML = {"domain": "ai.onnx.ml"}


@pytest.mark.parametrize("name", ["cnn_external_data", "transformer"])
def test_exported_models(name):
    assert_matches_reference(public_model(f"converted/{name}.onnx"))


def test_layers_are_channels_last_with_batch_norm_folded(tmp_path):
    model = residual_network(tmp_path / "net.onnx")
    metadata = assert_matches_reference(model, "host", "--per-layer")
    assert metadata["inputs"][0]["shape"] == [1, 3, 12, 10]
    assert not any("transpose" in label for label in labels_of(metadata)[1:])
    assert "BatchNormalization" in [op["type"] for op in metadata["eliminated_ops"]]
    assert_all_traced(metadata, len(onnx.load(model).graph.node))


def test_operators_on_a_channels_last_tensor(tmp_path):
    g = OnnxGraph(18)
    x = g.conv(g.input(2, 3, 7, 6), 8, 3, 2, 2)
    outputs = [
        g.PRelu(x, g.weights(8, 1, 1)),
        g.Clip(x, np.inf, 6.0),
        g.Sub(g.weights(5), x),
        g.Add(x, g.input(2, 8, 6, 5)),
        g.batch_norm(g.Tanh(x), 8),
        g.Softmax(x, axis=1),
        g.ReduceMax(x, [1]),
        g.ReduceMean(x, [2, 3], keepdims=0),
        g.ReduceMean(x, [0, 2]),
        g.Slice(x, [6, 1], [0, 99], [1, 3], [-2, 2]),
        g.Gather(x, [[3, -1], [0, 0]], axis=1),
        g.Pad(x, [0, 1, 2, -1, 0, 0, 1, 2], 0.5),
        g.Pad(x, [0, 0, 2, 1, 0, 0, 1, 2], mode="reflect"),
        g.Resize(x, "", [1.0, 1, 2, 2]),
        g.Resize(
            x, "", "", [2, 8, 9, 4], mode="linear", coordinate_transformation_mode="align_corners"
        ),
        g.DepthToSpace(x, blocksize=2, mode="CRD"),
        g.Transpose(g.Reshape(x, [2, 12, 20]), perm=[2, 0, 1]),
        g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        g.InstanceNormalization(x, g.weights(8), g.weights(8)),
        g.ConvTranspose(
            x,
            g.weights(8, 3, 3, 4),
            g.weights(3),
            strides=[2, 3],
            pads=[1, 0, 0, 2],
            output_padding=[1, 0],
        ),
        g.ConvTranspose(x, g.weights(8, 2, 2, 2), strides=[2, 2], group=2),
        *g.Split(x, axis=1, num_outputs=3, outputs=3),
        *g.TopK(x, [3], axis=1, outputs=2),
        g.LogSoftmax(g.Mul(x, 30.0), axis=1),
        g.conv(g.Pad(x, [0, 0, 2, 0, 0, 0, 1, 1]), 2, 8, 3, 3, strides=[2, 2], pads=[0, 1, 0, 0]),
        g.conv(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], 0.5), 2, 8, 3, 3),
    ]
    # Inside a function, integers must be as wide as the model says.
    wide = g.Cast(g.input(8, dtype="int16"), to=onnx.TensorProto.INT64)
    cube = g.Cast(g.Mul(g.Mul(wide, wide), wide), to=onnx.TensorProto.FLOAT)
    assert_matches_reference(g.save(tmp_path / "operators.onnx", cube, *outputs))


def recurrent_network(path, length):
    g, outputs = OnnxGraph(), []
    x = g.input(length, 2, 3)
    for kind, gates, direction, lengths, attributes in [
        ("LSTM", 4, "bidirectional", "", {"clip": 0.8}),
        ("GRU", 3, "reverse", "", {"linear_before_reset": 1}),
        ("GRU", 3, "bidirectional", np.array([2, length], np.int32), {}),
        ("RNN", 1, "forward", "", {"activations": ["Relu"]}),
    ]:
        count = 2 if direction == "bidirectional" else 1
        weights = [g.weights(count, gates * 5, depth) * 3 for depth in (3, 5)]
        inputs = [x, *weights, g.weights(count, gates * 10), lengths, g.weights(count, 2, 5)]
        inputs += ["", g.weights(count, 15)] if kind == "LSTM" else []
        outputs += g.node(
            kind, *inputs, outputs=2, hidden_size=5, direction=direction, **attributes
        )
    return g.save(path, *outputs)


def test_recurrent_layers_are_loops(tmp_path):
    short = assert_matches_reference(recurrent_network(tmp_path / "short.onnx", 4))
    long = microdeploy("compile", recurrent_network(tmp_path / "long.onnx", 60), "--json").json
    assert labels_of(long) == labels_of(short)


def test_branches_and_loops(tmp_path):
    def subgraph(nodes, inputs, outputs):
        def info(name):
            kind = {"go": onnx.TensorProto.BOOL, "turn": onnx.TensorProto.INT64}.get(
                name.rstrip("2")
            )
            return helper.make_tensor_value_info(name, kind or 1, () if kind else (1, 2, 3, 3))

        nodes = [helper.make_node(*node) for node in nodes]
        return helper.make_graph(nodes, "inner", list(map(info, inputs)), list(map(info, outputs)))

    g = OnnxGraph()
    x = g.conv(g.input(1, 2, 3, 3), 2, 2, 1, 1)
    arms = {
        f"{arm}_branch": subgraph([(op, [x], [arm])], [], [arm])
        for arm, op in [("then", "Sin"), ("else", "Neg")]
    }
    chosen = g.If(g.input(1, dtype="bool"), **arms)
    nodes = [
        ("Identity", ["go"], ["go2"]),
        ("Add", ["sum", x], ["sum2"]),
        ("Abs", ["sum2"], ["each"]),
    ]
    body = subgraph(nodes, ["turn", "go", "sum"], ["go2", "sum2", "each"])
    loop = g.Loop(3, True, chosen, body=body, outputs=2)
    # As from TensorFlow: the body decides when to stop, and carries a constant round.
    nodes[0] = ("Less", ["turn", g.name(2)], ["go2"])
    nodes[2] = ("Mul", ["sum2", "gain"], ["each"])
    body = subgraph(nodes, ["turn", "go", "sum", "gain"], ["go2", "sum2", "gain", "each"])
    *_, stack = g.Loop(99, True, x, g.weights(1, 2, 3, 3), body=body, outputs=3)
    metadata = assert_matches_reference(g.save(tmp_path / "flow.onnx", x, *loop, stack), samples=8)
    assert metadata["outputs"][-1]["shape"][0] == 3


def test_scikit_learn_operators(tmp_path):
    g = OnnxGraph()
    x = g.Scaler(g.input(None, 4), offset=[0.1, 0.2, -0.3, 0.0], scale=[1.5, 0.5, 2.0, 1.0], **ML)
    linear = {"coefficients": g.weights(12).tolist(), "intercepts": [0.1, 0.0, -0.1], **ML}
    label, scores = g.LinearClassifier(
        x, classlabels_ints=[7, 3, 5], post_transform="LOGISTIC", outputs=2, **linear
    )
    shares = g.ZipMap(g.Normalizer(scores, norm="L1", **ML), classlabels_int64s=[3, 5, 7], **ML)
    others = g.LinearRegressor(x, targets=3, **linear), g.Normalizer(x, norm="MAX", **ML)
    picked = g.ArrayFeatureExtractor([4, 9, 2], g.ArgMax(scores, axis=1), **ML)
    model = g.save(tmp_path / "linear.onnx", label, shares, picked, *others)
    assert_matches_reference(model, samples=12)


def test_an_old_opset_with_initialisers_as_inputs(tmp_path):
    g = OnnxGraph(7)
    x = g.batch_norm(g.conv(g.input(1, 2, 5, 5), 4, 2, 3, 3), 4)
    x = g.Clip(x, min=-0.5, max=0.5)
    model = g.model(g.Softmax(g.Squeeze(g.ReduceSum(g.Unsqueeze(x, axes=[1]), axes=[3]), axes=[1])))
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in g.initializers
    )
    onnx.save(model, tmp_path / "old.onnx")
    metadata = assert_matches_reference(tmp_path / "old.onnx")
    assert len(metadata["inputs"]) == 1
    assert_all_traced(metadata, len(g.nodes))
