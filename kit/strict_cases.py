"""Small models that between them reach every generator of C."""

import numpy as np

from kit import memory_cases
from kit.control_flow import below, if_else, ints, is_negative, while_loop
from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from kit.recurrent import lstm, svdf


def int8_kernels(stem):
    """Channel counts are odd, so that no row is aligned."""
    net = Network(21)
    x = net.conv(net.image((1, 9, 7, 3)), 5, activation="RELU")
    y = net.conv(net.depthwise(x, activation="RELU6", scale=0.04), 5, 1)
    x = net.depthwise(net.add(x, y), (2, 4), dilation=(2, 1))
    # Every window of this convolution reaches the border.
    x = net.conv(net.pool(net.pool(x, "MAX", 2), "AVERAGE", 2, padding="SAME"), 3)
    return net.save(stem.with_suffix(".tflite"), x, net.softmax(net.dense(x, 7)))


def other_types(stem):
    net = Network(22)
    outputs = []
    for dtype in ("int16", "float32"):
        x = net.depthwise(net.conv(net.image((1, 3, 1, 3), dtype), 2, (2, 1), activation="RELU"))
        outputs.append(net.softmax(net.pool(net.add(x, x), "MAX", (2, 1))))
    return net.save(stem.with_suffix(".tflite"), *outputs)


def lowered_loops(stem):
    return memory_cases.generic_layers(stem.with_suffix(".tflite"))


def state(stem):
    net = Network(23)
    outputs = lstm(net, net.image((1, 2, 5)), 3), svdf(net, net.image((1, 5)), 3, rank=2, memory=3)
    return net.save(stem.with_suffix(".tflite"), *outputs)


def control_flow(stem):
    def turn(net, i, x):
        branches = (lambda n, v: [n.add(v, v)], lambda n, v: [n.dense(v, 1)])
        return net.add(i, ints(net, 1)), *if_else(net, is_negative(net, x), [x], *branches)

    net = Network(24)
    _, x = while_loop(net, [ints(net, 0), net.image((1, 1), "float32")], below(3), turn)
    return net.save(stem.with_suffix(".tflite"), x)


def onnx(stem):
    g = OnnxGraph()
    x = g.QuantizeLinear(g.input(1, 3, 5, 4), 0.01, np.uint8(120))
    weights = g.random.integers(-127, 128, (2, 3, 2, 2)).astype(np.int8)
    x = g.QLinearConv(x, 0.01, np.uint8(120), weights, 0.01, np.int8(0), 0.03, np.uint8(100))
    x = g.Transpose(g.Tanh(g.DequantizeLinear(x, 0.03, np.uint8(100))), perm=[0, 3, 1, 2])
    return g.save(stem.with_suffix(".onnx"), x, g.ArgMax(g.input(3, 5), axis=1))


# With the options that each is compiled with.
CASES = {
    int8_kernels: {},
    other_types: {},
    lowered_loops: {"max_ram": 0},
    state: {"separate_io": True},
    control_flow: {},
    onnx: {"optimize": "flash"},
}
