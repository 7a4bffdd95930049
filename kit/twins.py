"""Builds one network twice: as TensorFlow's converter writes it, and as an ONNX exporter does."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from kit.tflite_writer import options

_FIRST, _LAST = [0, 3, 1, 2], [0, 2, 3, 1]
# How far the zero point of uint8 weights is from the middle, so that the lowest needs nine bits.
_SKEW = 3


def make_unsigned(net):
    """Turns an int8 network into a uint8 one, with a zero point for its weights."""
    for tensor in net.graph.tensors:
        if tensor.type == schema.TensorType.INT8:
            tensor.type = schema.TensorType.UINT8
            tensor.quantization.zeroPoint += 128 + (_SKEW if tensor.buffer else 0)
            if tensor.buffer:
                net.model.buffers[tensor.buffer].data = net.model.buffers[tensor.buffer].data ^ 128


def as_trained(weights):
    """Few weights of a trained layer are at the end of their range."""
    weights //= 2
    weights.flat[0] = -127


class Twins:
    """Methods take and give TFLite's tensors. The ONNX twin is QDQ, and channels-first inside."""

    def __init__(self, dtype):
        self.dtype, self.net, self.onnx = dtype, Network(), OnnxGraph()
        self.is_float = dtype == "float32"
        # By TFLite's tensor: its real numbers in ONNX.
        self.names = {}

    def input(self, *shape):
        x = self.net.image(shape, "float32" if self.is_float else "int8")
        name = self.onnx.input(*shape, dtype=self.dtype)
        name = name if self.is_float else self.onnx.DequantizeLinear(name, *self._scaling(x))
        self.names[x] = self._transposed(x, name, _FIRST)
        return x

    def conv(self, x, channels, size=3, *, groups=1, **window):
        y = self.net.conv(x, channels, size, groups=groups, **window, **self._weights())
        return self._convolved(x, y, _FIRST, groups, **window)

    def depthwise(self, x, **window):
        y = self.net.depthwise(x, **window, **self._weights())
        return self._convolved(x, y, [3, 0, 1, 2], x.shape[3], **window)

    def dilated(self, x, channels):
        """TensorFlow takes the phases of the input as a batch."""
        net, (_, rows, columns, depth) = self.net, x.shape
        block, none = net.constant(np.int32([2, 2])), net.constant(np.zeros((2, 2), np.int32))
        phases = net.like(x, (4, rows // 2, columns // 2, depth))
        net.operator("SPACE_TO_BATCH_ND", [x, block, none], phases)
        y = net.conv(phases, channels, padding="VALID", **self._weights())
        name = self.onnx.Conv(self.names[x], *self._parameters(_FIRST), dilations=[2, 2])
        whole = net.like(y, (1, rows - 4, columns - 4, channels))
        net.operator("BATCH_TO_SPACE_ND", [y, block, none], whole)
        return self._result(whole, name)

    def dense(self, x, units, activation="NONE"):
        y = self.net.dense(x, units, activation=activation, **self._weights())
        name = self.onnx.Gemm(self.names[x], *self._parameters([0, 1]), transB=1)
        return self._result(y, name, activation)

    def pool(self, x, kind, size):
        window = {"kernel_shape": [size] * 2, "strides": [size] * 2}
        name = self.onnx.node(f"{kind.title()}Pool", self.names[x], **window)
        return self._result(self.net.pool(x, kind, size), name)

    def mean(self, x):
        inputs, shape = [x, self.net.constant(np.int32([1, 2]))], (x.shape[0], x.shape[3])
        y = self.net.tensor(shape, x.dtype, x.scale and x.scale / 2, x.zero_point)
        self.net.operator("MEAN", inputs, y, options("ReducerOptions"))
        return self._result(y, self.onnx.Flatten(self.onnx.GlobalAveragePool(self.names[x])))

    def add(self, a, b, activation="NONE"):
        y = self.net.add(a, b, activation=activation)
        return self._result(y, self.onnx.Add(self.names[a], self.names[b]), activation)

    def batch_norm(self, x):
        """In float. The converter leaves a product and a sum."""
        gain, offset, mean, variance = self.net.random.uniform(0.5, 1.5, (4, x.shape[-1]))
        factor = gain / np.sqrt(variance + 1e-5)
        y = self.net.like(x)
        self.net.operator("MUL", [x, self.net.constant(np.float32(factor))], y)
        y = self.net.add(y, self.net.constant(np.float32(offset - mean * factor)))
        name = self.onnx.BatchNormalization(self.names[x], gain, offset, mean, variance)
        return self._result(y, name)

    def relu(self, x):
        y = self.net.operator("RELU", [x], self.net.like(x))
        return self._result(y, self.names[x], "RELU")

    def sigmoid(self, x):
        y = self.net.tensor(x.shape, x.dtype, *(() if self.is_float else (1 / 256, -128)))
        return self._result(self.net.operator("LOGISTIC", [x], y), self.onnx.Sigmoid(self.names[x]))

    def softmax(self, x):
        return self._result(self.net.softmax(x), self.onnx.Softmax(self.names[x]))

    def pad(self, x, before, after):
        widths = np.int32([[0, 0], [before, after], [before, after], [0, 0]])
        y = self.net.like(x, np.add(x.shape, widths.sum(axis=1)))
        self.net.operator("PAD", [x, self.net.constant(widths)], y)
        return self._result(y, self.onnx.Pad(self.names[x], widths[_FIRST].T.ravel().tolist()))

    def rows(self, x, start, end):
        y = self.net.like(x, (x.shape[0], end - start, *x.shape[2:]))
        box = (self.net.constant(np.int32(side)) for side in ([0, start, 0, 0], y.shape))
        self.net.operator("SLICE", [x, *box], y, options("SliceOptions"))
        return self._result(y, self.onnx.Slice(self.names[x], [start], [end], [2]))

    def there_and_back(self, x, between=lambda twins, x: x):
        """The transposes that a converter from channels-first leaves around an operator."""
        first = self._tflite_transpose(x, _FIRST)
        self.names[first] = self.names[x]
        first = between(self, first)
        y = self._tflite_transpose(first, _LAST)
        self.names[y] = self.names[first]
        return y

    def flatten(self, x):
        """In ONNX's order, for which TFLite needs a transpose."""
        y = self.net.reshape(self._tflite_transpose(x, _FIRST), (1, int(np.prod(x.shape))))
        return self._result(y, self.onnx.Flatten(self.names[x]))

    def save(self, stem, *outputs):
        """The TFLite file and the ONNX one, which have the same inputs and outputs."""
        names = [self._transposed(y, self.names[y], _LAST) for y in outputs]
        if not self.is_float:
            pairs = zip(names, outputs, strict=True)
            names = [self.onnx.QuantizeLinear(name, *self._scaling(y)) for name, y in pairs]
        if self.dtype == "uint8":
            make_unsigned(self.net)
        return (
            self.net.save(stem.with_name(f"{stem.name}_tflite.tflite"), *outputs),
            self.onnx.save(stem.with_name(f"{stem.name}_onnx.onnx"), *names),
        )

    def _weights(self):
        edit = None if self.is_float else as_trained
        return {"per_channel": self.dtype == "int8", "edit": edit}

    def _convolved(self, x, y, order, groups, stride=1, padding="SAME", activation="NONE"):
        window = {"strides": [stride] * 2, "auto_pad": padding.replace("SAME", "SAME_UPPER")}
        name = self.onnx.Conv(self.names[x], *self._parameters(order), group=groups, **window)
        return self._result(y, name, activation)

    def _parameters(self, order):
        """The weights and the bias of TFLite's last operator."""
        for index, axes in zip(self.net.graph.operators[-1].inputs[1:], (order, [0]), strict=True):
            tensor, is_bias = self.net.graph.tensors[index], axes == [0]
            dtype = "float32" if self.is_float else "int32" if is_bias else "int8"
            data = self.net.model.buffers[tensor.buffer].data.view(dtype)
            data, zero = data.reshape(tensor.shape).transpose(axes), []
            if self.dtype == "uint8" and not is_bias:
                data, zero = data.view(np.uint8) ^ 128, [np.uint8(128 + _SKEW)]
            if not self.is_float:
                scales = tensor.quantization.scale.squeeze()
                data = self.onnx.DequantizeLinear(data, scales, *zero, axis=0)
            yield data

    def _result(self, y, name, activation="NONE"):
        if activation != "NONE":
            name = self.onnx.Relu(name) if activation == "RELU" else self.onnx.Clip(name, 0.0, 6.0)
        if not self.is_float:
            name = self.onnx.QuantizeLinear(name, *self._scaling(y))
            name = self.onnx.DequantizeLinear(name, *self._scaling(y))
        self.names[y] = name
        return y

    def _scaling(self, x):
        zero_point = x.zero_point + 128 * (self.dtype == "uint8")
        return np.float32(x.scale), np.array(zero_point, self.dtype)

    def _transposed(self, x, name, order):
        return self.onnx.Transpose(name, perm=order) if len(x.shape) == 4 else name

    def _tflite_transpose(self, x, order):
        y = self.net.like(x, [x.shape[axis] for axis in order])
        return self.net.operator("TRANSPOSE", [x, self.net.constant(np.int32(order))], y)
