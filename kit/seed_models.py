"""Tiny models of many kinds, to be damaged: most hold one operator, so each compiles quickly."""

import numpy as np
from onnx import TensorProto, helper

from kit import detectors
from kit.fuzz.classical_graphs import RandomPipeline
from kit.networks import Network, small_classifier
from kit.onnx_detectors import best_boxes
from kit.onnx_networks import OnnxGraph
from kit.recurrent import lstm, svdf, weights
from kit.small_models import running_sum
from kit.tflite_writer import options

IMAGE = (1, 4, 4, 4)
# The inputs ("x" is the image, and a list holds constant integers), each output's shape, options.
_OPERATORS = {
    "ADD_N": (["x", "x"], [IMAGE]),
    "BATCH_MATMUL": (["x", "x"], [IMAGE], "BatchMatMul", {"adjY": True}),
    "BATCH_TO_SPACE_ND": (["x", [1, 1], [[0, 1], [1, 0]]], [(1, 3, 3, 4)]),
    "BROADCAST_TO": (["x", [2, 4, 4, 4]], [(2, 4, 4, 4)]),
    "CONCATENATION": (["x", "x"], [(1, 4, 8, 4)], "Concatenation", {"axis": 2}),
    "CUMSUM": (["x", 1], [IMAGE], "Cumsum", {}),
    "DEPTH_TO_SPACE": (["x"], [(1, 8, 8, 1)], "DepthToSpace", {"blockSize": 2}),
    "GATHER": (["x", [3, 0]], [(1, 4, 2, 4)], "Gather", {"axis": 2}),
    "GATHER_ND": (["x", [[0, 1], [0, 3]]], [(2, 4, 4)]),
    "HARD_SWISH": (["x"], [IMAGE]),
    "LEAKY_RELU": (["x"], [IMAGE], "LeakyRelu", {"alpha": 0.2}),
    "MEAN": (["x", [1, 2]], [(1, 4)], "Reducer", {}),
    "MIRROR_PAD": (["x", [[0, 0], [1, 1], [2, 0], [0, 0]]], [(1, 6, 6, 4)], "MirrorPad", {}),
    "MUL": (["x", "x"], [IMAGE], "Mul", {}),
    "PACK": (["x", "x"], [(2, *IMAGE)], "Pack", {"valuesCount": 2}),
    "PAD": (["x", [[0, 0], [1, 1], [2, 0], [0, 0]]], [(1, 6, 6, 4)]),
    "PRELU": (["x", "x"], [IMAGE]),
    "REDUCE_MAX": (["x", [3]], [(1, 4, 4)], "Reducer", {}),
    "RESIZE_BILINEAR": (["x", [5, 6]], [(1, 5, 6, 4)], "ResizeBilinear", {}),
    "RESIZE_NEAREST_NEIGHBOR": (["x", [5, 6]], [(1, 5, 6, 4)], "ResizeNearestNeighbor", {}),
    "SLICE": (["x", [0, 1, 0, 2], [1, 2, -1, 2]], [(1, 2, 4, 2)]),
    "SPACE_TO_BATCH_ND": (["x", [2, 2], [[0, 0], [1, 1]]], [(4, 2, 3, 4)]),
    "SPLIT": ([3, "x"], [(1, 4, 4, 2)] * 2, "Split", {"numSplits": 2}),
    "STRIDED_SLICE": (["x", [0, 1], [1, 4], [1, 2]], [(1, 2, 4, 4)], "StridedSlice", {}),
    "SUB": (["x", "x"], [IMAGE], "Sub", {}),
    "TILE": (["x", [1, 2, 1, 1]], [(1, 8, 4, 4)]),
    "TRANSPOSE": (["x", [0, 3, 1, 2]], [IMAGE]),
    "UNPACK": (["x"], [(1, 4, 4)] * 4, "Unpack", {"num": 4, "axis": 1}),
}


def _one_operator(name, inputs, shapes, table=None, fields=None):
    def build(net, x):
        operands = [x if item == "x" else net.constant(np.array(item, np.int32)) for item in inputs]
        settings = table and options(f"{table}Options", **fields)
        return net.operator(name, operands, [net.like(x, shape) for shape in shapes], settings)

    return build


def _transposed_conv(net, x):
    inputs = [net.constant(np.int32([1, 8, 8, 2])), weights(net, (2, 3, 3, 4), x.dtype), x]
    settings = options("TransposeConvOptions", strideH=2, strideW=2)
    return [net.operator("TRANSPOSE_CONV", inputs, net.like(x, (1, 8, 8, 2)), settings)]


def _padded_conv(net, x):
    (padded,) = _one_operator("PAD", *_OPERATORS["PAD"])(net, x)
    return [net.conv(padded, 2, padding="VALID")]


_NETWORKS = {
    **{name.lower(): _one_operator(name, *case) for name, case in _OPERATORS.items()},
    "conv": lambda net, x: [net.conv(x, 2, stride=2, activation="RELU")],
    "depthwise": lambda net, x: [net.depthwise(x, dilation=2)],
    "dense": lambda net, x: [net.softmax(net.dense(net.reshape(x, (1, 64)), 3))],
    "max_pool": lambda net, x: [net.pool(x, "MAX", 3, stride=1, padding="SAME")],
    "average_pool": lambda net, x: [net.pool(net.add(x, x), "AVERAGE", 2)],
    "transposed_conv": _transposed_conv,
    "padded_conv": _padded_conv,
}


def _tflite(build, dtype, shape=IMAGE):
    def save(path):
        net = Network()
        return net.save(path, *build(net, net.image(shape, dtype)))

    return save


def _centred(build):
    def save(path):
        net = Network()
        return net.save(path, *build(net, net.input(IMAGE, "int8", 0.03, 0)))

    return save


def _float_around_int8(net, x):
    inner = net.operator("QUANTIZE", [x], net.tensor(x.shape, "int8", 0.02, 3))
    squashed = net.operator("LOGISTIC", [inner], net.tensor(x.shape, "int8", 1 / 256, -128))
    return [net.operator("DEQUANTIZE", [squashed], net.like(x))]


def _hybrid(net, x):
    inputs = [x, weights(net, (3, 4), "int8"), None]
    settings = options("FullyConnectedOptions")
    return [net.operator("FULLY_CONNECTED", inputs, net.like(x, (16, 3)), settings)]


def _best_class(net, x):
    inputs = [x, net.constant(np.array(3, np.int32))]
    settings = options("ArgMaxOptions", outputType=2)
    return [net.operator("ARG_MAX", inputs, net.tensor(IMAGE[:3], "int32"), settings)]


def _counted_loop(net, x):
    initial = [net.constant(np.zeros((), np.int32)), x]
    test, body = Network(parent=net), Network(parent=net)
    (i, _), (turn, total) = ([g.input(t.shape, t.dtype) for t in initial] for g in (test, body))
    limit = test.constant(np.array(3, np.int32))
    test.returns(test.operator("LESS", [i, limit], test.tensor((), "bool")))
    body.returns(body.add(turn, body.constant(np.array(1, np.int32))), body.add(total, total))
    settings = options("WhileOptions", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    return net.operator("WHILE", initial, [net.like(t) for t in initial], settings)[1:]


def _new_codes(net, x):
    """As writers that fill only the newer of the two fields."""
    result = net.operator("MAXIMUM", [x, net.operator("NEG", [x], net.like(x))], net.like(x))
    for code in net.model.operatorCodes:
        code.deprecatedBuiltinCode = 0
    return [result]


def _two_signatures(net, x):
    second = Network(1, net)
    second.returns(second.dense(second.image((1, 3)), 2))
    second.sign("second", ["features"], ["scores"])
    net.returns(result := net.add(x, x))
    net.sign("first", ["image"], ["doubled"])
    return [result]


def _detections(net, x):
    offsets = detectors.as_float(net, net.reshape(x, (1, 16, 4)))
    return detectors.postprocess(net, offsets, offsets, detectors.random_anchors(net, 16))


def _suppression(sigma):
    return lambda net, x: detectors.suppression(net, x, net.image((6,), "float32"), sigma=sigma)


def flags_for(name):
    """What the seed of this name is compiled with."""
    return ["--signature=second"] if name == "second_signature.tflite" else []


def _onnx(build, *shape, dtype="float32"):
    def save(path):
        g = OnnxGraph()
        return g.save(path, build(g, g.input(*shape, dtype=dtype)))

    return save


def _quantized_conv(g, x):
    def rounded(value, scale):
        return g.DequantizeLinear(g.QuantizeLinear(value, scale, np.int8(3)), scale, np.int8(3))

    filters = g.random.integers(-127, 128, (2, 4, 3, 3)).astype(np.int8)
    real = g.DequantizeLinear(filters, np.float32([0.01, 0.02]), np.int8([0, 0]), axis=0)
    return rounded(g.Conv(rounded(x, 0.01), real, pads=[1] * 4), 0.05)


def _quantized_product(g, x):
    zero, matrix = np.uint8(128), g.random.integers(0, 256, (4, 3)).astype(np.uint8)
    rows = g.QuantizeLinear(x, 0.01, zero)
    return g.QLinearMatMul(rows, 0.01, zero, matrix, 0.01, zero, 0.05, zero)


def _branch(g, x):
    def arm(kind):
        result = helper.make_tensor_value_info(kind, TensorProto.FLOAT, [1])
        return helper.make_graph([helper.make_node(kind, [x], [kind])], kind, [], [result])

    return g.If(g.Less(x, 0.0), then_branch=arm("Neg"), else_branch=arm("Exp"))


def _sequence(g, x):
    parts = g.SplitToSequence(x, [1, 3], axis=2)
    longer = g.SequenceInsert(g.SequenceErase(parts, 0), g.Neg(g.SequenceAt(parts, -2)), 1)
    return g.ConcatFromSequence(longer, axis=2)


def _stacked_rows(g, x):
    rows = g.SplitToSequence(x, axis=1, keepdims=0)
    last = g.SequenceAt(rows, g.Sub(g.SequenceLength(rows), 1))
    return g.ConcatFromSequence(
        g.SequenceConstruct(last, g.SequenceAt(rows, 0)), axis=1, new_axis=1
    )


def _half_product(g, x):
    return g.Relu(g.MatMul(g.Cast(x, to=TensorProto.FLOAT16), np.float16(g.weights(4, 2))))


_ONNX_IMAGES = {
    "sequence": _sequence,
    "stacked_rows": _stacked_rows,
    "half_product": _half_product,
    "conv": lambda g, x: g.Relu(g.batch_norm(g.conv(x, 2, 2, 3, 3, pads=[1] * 4, group=2), 2)),
    "conv_transpose": lambda g, x: g.ConvTranspose(x, g.weights(4, 2, 2, 2), strides=[2, 2]),
    "dense": lambda g, x: g.Softmax(g.dense(g.Flatten(x), 3, 64), axis=1),
    "max_pool": lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 0, 0]),
    "average_pool": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "concat": lambda g, x: g.Concat(*g.Split(x, [1, 3], axis=2, outputs=2)[::-1], axis=2),
    "gather": lambda g, x: g.Gather(g.Transpose(x, perm=[0, 2, 3, 1]), [3, 0], axis=1),
    "pad": lambda g, x: g.Pad(x, [0, 0, 1, 1, 0, 0, 2, 0], mode="reflect"),
    "slice": lambda g, x: g.Slice(g.Reshape(x, [8, -1]), [1, 0], [5, 8], [0, 1], [1, 3]),
    "resize": lambda g, x: g.Resize(x, "", [1.0, 1.0, 1.5, 2.0], mode="linear"),
    "mean": lambda g, x: g.ReduceMean(g.Mul(x, g.weights(4, 1)), axes=[2, 3]),
    "expand": lambda g, x: g.Tile(g.Expand(x, [2, 1, 1, 1]), [1, 1, 2, 1]),
    "matmul": lambda g, x: g.Clip(g.MatMul(x, x), 0.0, 6.0),
    "quantized_conv": _quantized_conv,
    "quantized_product": _quantized_product,
}
_PIPELINES = {
    "forest": [{"op": "trees", "splits": 3, "labels": "strings", "zipped": True}],
    "boosted": [{"op": "trees", "splits": 3, "targets": 1, "leaves": "boosted", "base": True}],
    "tree_sets": [{"op": "trees", "splits": 3, "form": "ensemble", "modes": ["MEMBER", "GT"]}],
    "svm": [{"op": "scale"}, {"op": "svm", "probabilities": True}],
    "encoders": [{"op": "encode"}, {"op": "one_hot"}, {"op": "vectorize"}, {"op": "linear"}],
}

SEEDS = {
    **{
        f"{name}_{dtype}.tflite": _tflite(build, dtype)
        for name, build in _NETWORKS.items()
        for dtype in ("int8", "float32")
    },
    # TFLite Micro pads this with 0, so it can judge only where that is the zero point.
    "space_to_batch_nd_int8.tflite": _centred(_NETWORKS["space_to_batch_nd"]),
    "conv_int16.tflite": _tflite(_NETWORKS["conv"], "int16"),
    "dense_int16.tflite": _tflite(_NETWORKS["dense"], "int16"),
    "classifier.tflite": small_classifier,
    "float_around_int8.tflite": _tflite(_float_around_int8, "float32"),
    "hybrid.tflite": _tflite(_hybrid, "float32"),
    "best_class.tflite": _tflite(_best_class, "int8"),
    "loop.tflite": _tflite(_counted_loop, "float32", (2,)),
    "lstm.tflite": _tflite(lambda net, x: [lstm(net, x, 2)], "int8", (1, 2, 3)),
    "svdf.tflite": _tflite(lambda net, x: [svdf(net, x, 2, rank=2, memory=3)], "int8", (1, 3)),
    "new_codes.tflite": _tflite(_new_codes, "float32"),
    "first_signature.tflite": _tflite(_two_signatures, "int8"),
    "second_signature.tflite": _tflite(_two_signatures, "int8"),
    "detections.tflite": _tflite(_detections, "int8"),
    "suppression.tflite": _tflite(_suppression(None), "float32", (6, 4)),
    "soft_suppression.tflite": _tflite(_suppression(0.5), "float32", (6, 4)),
    "best_boxes.onnx": _onnx(best_boxes, 8, 5),
    "running_sum.tflite": lambda path: running_sum(path, 3),
    **{f"{name}.onnx": _onnx(build, *IMAGE) for name, build in _ONNX_IMAGES.items()},
    **{
        f"{name}.onnx": lambda path, steps=steps: RandomPipeline({"steps": steps}).write(path)
        for name, steps in _PIPELINES.items()
    },
    "half_input.onnx": _onnx(
        lambda g, x: g.Cast(g.Transpose(x), to=TensorProto.FLOAT), 2, 3, dtype="float16"
    ),
    "branch.onnx": _onnx(_branch, 1),
    "gru.onnx": _onnx(
        lambda g, x: g.GRU(x, g.weights(1, 6, 3), g.weights(1, 6, 2), hidden_size=2), 2, 1, 3
    ),
}
