"""Builds small ONNX models with random weights, and quantises them with ONNX Runtime."""

import logging

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers import float16


class OnnxGraph:
    """`graph.Relu(x)` adds a node. An input that is not a name becomes an initialiser."""

    def __init__(self, opset=17):
        self.opset, self.random = opset, np.random.default_rng(0)
        self.nodes, self.inputs, self.initializers = [], [], []

    def __getattr__(self, name):
        return lambda *inputs, **attributes: self.node(name, *inputs, **attributes)

    def input(self, *shape, dtype="float32"):
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(
            helper.make_tensor_value_info(f"x{len(self.inputs)}", element_type, shape)
        )
        return self.inputs[-1].name

    def node(self, type, *inputs, outputs=1, **attributes):
        names = [f"{type}{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(type, list(map(self.name, inputs)), names, **attributes))
        return names if outputs > 1 else names[0]

    def name(self, item):
        if isinstance(item, str):
            return item
        array = np.asarray(item)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, *shape):
        return self.random.normal(0, max(np.prod(shape[1:]), 4) ** -0.5, shape)

    def conv(self, x, *shape, **attributes):
        return self.Conv(x, self.weights(*shape), self.weights(shape[0]) / 4, **attributes)

    def dense(self, x, units, depth):
        return self.Gemm(x, self.weights(units, depth), self.weights(units) / 4, transB=1)

    def batch_norm(self, x, channels):
        scale, variance = self.random.uniform(0.5, 1.5, (2, channels))
        return self.BatchNormalization(x, scale, *self.weights(2, channels), variance)

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [
            helper.make_opsetid(*pair) for pair in [("", self.opset), *((d, 1) for d in domains)]
        ]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=10)
        )

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)
        return path


def residual_network(path):
    """The layers of a mobile image network: residuals, squeeze and excite, branches, a head."""
    g = OnnxGraph()
    x = g.Relu(g.batch_norm(g.conv(g.input(1, 3, 12, 10), 8, 3, 3, 3, pads=[1] * 4), 8))
    y = g.Clip(g.conv(x, 8, 1, 3, 3, pads=[1] * 4, group=8), 0.0, 6.0)
    x = g.Relu(g.Add(x, g.conv(y, 8, 8, 1, 1)))
    x = g.Mul(x, g.Sigmoid(g.conv(g.GlobalAveragePool(x), 8, 8, 1, 1)))
    left = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    right = g.LeakyRelu(g.conv(x, 6, 4, 3, 3, strides=[2, 2], group=2, auto_pad="SAME_LOWER"))
    x = g.AveragePool(
        g.Concat(left, right, axis=1), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1
    )
    return g.save(path, g.Softmax(g.dense(g.Flatten(x), 5, 14 * 3 * 3)))


def signal_network(path):
    g = OnnxGraph()
    x = g.Relu(g.conv(g.input(1, 3, 40), 8, 3, 5, strides=[2], pads=[2, 1]))
    x = g.Relu(g.conv(g.MaxPool(x, kernel_shape=[2], strides=[2]), 6, 8, 3, dilations=[2]))
    x = g.Add(g.MatMul(g.Transpose(x, perm=[0, 2, 1]), g.weights(6, 4)), g.weights(4))
    return g.save(path, x)


def quantize(path, form="QDQ", activations="QInt8", weights="QInt8", per_channel=True):
    """The same model with ONNX Runtime's static quantisation, beside the original."""
    folded, result = path.with_suffix(".folded"), path.with_stem(f"{path.stem}_quantized")
    random = np.random.default_rng(1)
    shapes = {
        value.name: [extent.dim_value for extent in value.type.tensor_type.shape.dim]
        for value in onnx.load(path).graph.input
    }
    feeds = (
        {name: random.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
        for _ in range(16)
    )

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    logging.disable(logging.WARNING)
    try:
        quantization.quant_pre_process(path, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            onnx.load(folded, "protobuf"),
            result,
            Reader(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            weight_type=quantization.QuantType[weights],
            per_channel=per_channel,
        )
    finally:
        logging.disable(logging.NOTSET)
    return result


def labels_of(metadata):
    """The kinds of the functions, such as `conv` or `transpose`, in order."""
    return [function["name"].rstrip("0123456789_") for function in metadata["functions"]]


def assert_all_traced(metadata, count):
    """Every function names its operators, and each operator has code or a reason for none."""
    traced = {op["index"] for function in metadata["functions"] for op in function["source_ops"]}
    assert all(f["source_ops"] or f["kernel"] != "tvm_loops" for f in metadata["functions"])
    assert sorted([*traced, *(op["index"] for op in metadata["eliminated_ops"])]) == [*range(count)]


def in_float16(path, keeps_ports=False):
    """Rewrites a float32 file with ONNX Runtime's converter. Ports may stay, behind Casts."""
    model = float16.convert_float_to_float16(onnx.load(path), keep_io_types=keeps_ports)
    onnx.save(model, path)
    return path
