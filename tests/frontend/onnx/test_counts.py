"""Non-maximum suppression in ONNX, and what follows results whose number depends on the data."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from kit.checks import compiled, microdeploy
from kit.faults import plant
from kit.native import run_natively
from kit.onnx_detectors import best_boxes, conv_detector, filled_up, kept_indices
from kit.onnx_networks import OnnxGraph
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.options import CompileOptions

BOXES = 30


def assert_equals_onnx_runtime(path, samples):
    """On the file as it is. Returns each length that an output took."""
    files = compile_model(path, CompileOptions("model", find_cpu("generic")))
    ports, lengths = json.loads(files["metadata.json"])["outputs"], set()
    session = onnxruntime.InferenceSession(path)
    for sample, results in zip(samples, run_natively(files, Path.cwd(), samples), strict=True):
        feed = {value.name: x for value, x in zip(session.get_inputs(), sample, strict=True)}
        for port, actual, expected in zip(ports, results, session.run(None, feed), strict=False):
            if "count_output" in port:
                lengths.add(count := results[port["count_output"]].item())
                actual, rest = np.split(actual, [count], port.get("count_axis", 0))
                assert not rest.any()
            np.testing.assert_allclose(actual, expected, 1e-5, strict=True, err_msg=port["name"])
    return lengths


def coarse_samples(*shapes):
    """With many ties, and ever lower, so that the last leaves no box."""
    random = np.random.default_rng(0)
    return [
        [np.float32(random.integers(-2, top, shape) / 8) for shape in shapes]
        for top in (9, 9, 6, 1)
    ]


def test_batches_classes_encodings_and_limits():
    g, results = OnnxGraph(), []
    boxes, scores, limit = g.input(2, BOXES, 4), g.input(2, 3, BOXES), g.input(1)
    stored = g.Transpose(g.input(2, BOXES, 3), perm=[0, 2, 1])
    rounded = [
        g.DequantizeLinear(g.QuantizeLinear(x, 0.125, zero), 0.125, zero)
        for x, zero in ((boxes, np.uint8(9)), (stored, np.int8(-9)))
    ]
    computed = g.Cast(g.Mul(limit, 8.0), to=onnx.TensorProto.INT64), g.Abs(limit), limit
    for centred in (0, 1):
        for inputs in (
            (boxes, scores, [4], [0.25], [0.5]),
            (boxes, scores, [1000]),
            (boxes, stored, [7], "", [-0.125]),
            (*rounded, [5], [0.5], [0.625]),
            (*rounded, *computed),
        ):
            results.append(g.NonMaxSuppression(*inputs, center_point_box=centred))
    samples = coarse_samples((2, BOXES, 4), (2, 3, BOXES), (1,), (2, BOXES, 3))
    samples[0][1][0, 0, 2:] = -np.inf
    lengths = assert_equals_onnx_runtime(g.save(Path("net.onnx"), *results), samples)
    assert 0 in lengths and len(lengths) > 8


def test_tails():
    g = OnnxGraph()
    boxes, scores = g.input(BOXES, 4), g.input(1, 2, BOXES)
    kept = g.NonMaxSuppression(g.Unsqueeze(boxes, [0]), scores, [5], [0.3], [0.5])
    picked = g.Gather(boxes, g.Gather(kept, 2, axis=1))
    levels = g.Reshape(g.GatherND(scores, kept), [-1, 1])
    labels = g.Cast(g.Slice(kept, [1], [2], [1]), to=onnx.TensorProto.FLOAT)
    table = g.Concat(g.Clip(g.Mul(picked, [2.0, 3.0, 2.0, 3.0]), 0.0, 2.0), levels, labels, axis=1)
    count = g.Gather(g.Shape(kept), [0])
    firsts = [g.Slice(x, [0], [4]) for x in (picked, levels)]
    results = [
        table,
        g.Unsqueeze(g.Transpose(table), [0]),
        g.Concat(*firsts, axis=1),
        g.ReduceMax(g.Softmax(g.MatMul(picked, g.weights(4, 3))), axes=[1]),
        g.Add(g.ConstantOfShape(count), g.Cast(count, to=onnx.TensorProto.FLOAT)),
        count,
        filled_up(g, table, 12, -1.0),
        filled_up(g, table, 3),
        g.NonZero(g.Greater(scores, 0.7)),
    ]
    samples = coarse_samples((BOXES, 4), (1, 2, BOXES))
    assert {0, 4, 10} <= assert_equals_onnx_runtime(g.save(Path("net.onnx"), *results), samples)


class Suppression(torch.autograd.Function):
    """PyTorch traces the rest with any rows in place of the real ones."""

    @staticmethod
    def forward(_, boxes, scores, *limits):
        return torch.tensor([[0, 0, 1], [0, 0, 0]])

    @staticmethod
    def symbolic(g, *inputs):
        return g.op("NonMaxSuppression", *inputs)


class Yolo(torch.nn.Module):
    """The two usual endings: a row for each box, or a mask first and a fixed number of rows."""

    def forward(self, x):
        boxes, (levels, labels) = x[:, :, :4], x[:, :, 4:].max(2, keepdim=True)
        apart, most, overlap = boxes + labels * 4.0, torch.tensor([2**62]), torch.tensor([0.3])
        kept = Suppression.apply(apart, levels.transpose(1, 2), most, overlap, torch.tensor([0.5]))
        image, box = kept[:, 0], kept[:, 2]
        parts = boxes[image, box, :], labels[image, box, :].float(), levels[image, box, :]
        rows = torch.cat([image.unsqueeze(1).float(), *parts], 1)

        passes = levels[0, :, 0] > 0.5
        boxes, levels, labels = boxes[0][passes], levels[0, :, 0][passes], labels[0, :, 0][passes]
        apart = boxes + labels.view(labels.shape[0], 1).expand(labels.shape[0], 4) * 4.0
        box = Suppression.apply(apart[None], levels[None, None], most, overlap)[:, 2][:8]
        table = torch.cat(
            [boxes[box], levels[box].view(-1, 1), labels[box].view(-1, 1).float()], -1
        )
        fixed = torch.zeros(1, 8, 6)
        fixed[0] = torch.nn.functional.pad(table, (0, 0, 0, 8 - table.shape[0]))
        return rows, fixed


def test_endings_of_yolo_as_pytorch_exports_them():
    samples = coarse_samples((1, BOXES, 7))
    with warnings.catch_warnings(action="ignore"):
        example = (torch.from_numpy(samples[0][0]),)
        torch.onnx.export(Yolo(), example, "yolo.onnx", dynamo=False, opset_version=17)
    assert len(assert_equals_onnx_runtime(Path("yolo.onnx"), samples)) > 2


def test_a_slice_afterwards_limits_the_rows_and_a_count_follows_the_outputs():
    g = OnnxGraph()
    metadata = compiled(g.save(Path("net.onnx"), best_boxes(g, g.input(1000, 5))))
    table, count = metadata["outputs"]
    assert (table["shape"], table["count_output"]) == ([3, 5], 1)
    assert (count["name"], count["shape"], count["dtype"]) == (
        table["name"] + "_count",
        [1],
        "int32",
    )
    (function,) = (item for item in metadata["functions"] if item["kernel"] == "suppress")
    assert [3, 3] in [argument.get("shape") for argument in function["arguments"]]


def test_validate_judges_a_quantised_detector():
    g = OnnxGraph()
    model = g.save(Path("net.onnx"), *conv_detector(g, g.input(1, 3, 8, 8)))
    np.save("data.npy", np.float32([g.random.normal(0, x, (1, 3, 8, 8)) for x in (0, 0.2, 1, 1)]))
    flags = model, "--board", "host", "-o", "out", "--quantize", "data.npy", "--data", "data.npy"
    microdeploy("validate", *flags)
    metadata = json.loads(Path("out/model/metadata.json").read_text())
    (function,) = (item for item in metadata["functions"] if item["kernel"] == "suppress")
    assert [argument["dtype"] for argument in function["arguments"][:2]] == ["int8", "int8"]
    plant(function["symbol"], "*output1 -= *output1 > 0;")
    microdeploy("validate", *flags, status=1)


def in_a_branch(g, kept):
    result = onnx.helper.make_empty_tensor_value_info("inner")
    arm = onnx.helper.make_graph(
        [onnx.helper.make_node("Neg", [kept], ["inner"])], "", [], [result]
    )
    return g.If(g.input(dtype="bool"), then_branch=arm, else_branch=arm)


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        (lambda g, kept: g.ReduceSum(kept), "only what treats each on its own"),
        (lambda g, kept: g.CumSum(kept, 0), "only what treats each on its own"),
        (lambda g, kept: g.Concat(kept, [0], axis=0), "only what treats each on its own"),
        (lambda g, kept: g.Add(kept, np.arange(6)), "only what treats each on its own"),
        (lambda g, kept: g.Reshape(kept, [-1, 2]), "only what treats each on its own"),
        (lambda g, kept: g.Gather(kept, 0), "only what treats each on its own"),
        (lambda g, kept: g.Gather(kept, g.Neg(kept)), "computed indices cannot pick"),
        (lambda g, kept: g.Slice(kept, [0], [-1]), "only a slice of the first few"),
        (lambda g, kept: g.Slice(kept, [-1], [-99], [0], [-1]), "only a slice of the first few"),
        (lambda g, kept: g.Squeeze(kept), "must name its axes"),
        (lambda g, kept: g.Pad(kept, [0, 1]), "up to a fixed length"),
        (lambda g, kept: g.Tile([1], g.Shape(kept)), "must be constant"),
        (in_a_branch, "no branch or loop can read it"),
    ],
)
def test_other_tails_are_refused_with_the_cause(tail, reason):
    g = OnnxGraph()
    result = tail(g, kept_indices(g, g.input(6, 4), g.input(6)))
    message = microdeploy("compile", g.save(Path("net.onnx"), result), status=2).stderr
    assert "results of a NonMaxSuppression depends on data" in message and reason in message
