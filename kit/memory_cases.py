"""Models whose tensors are large beside their weights, so that how they are planned matters."""

import numpy as np

from kit.networks import Network
from kit.tflite_writer import options


def residual(path, dtype="int8"):
    """Skip connections, one of them strided, and a global pool."""
    net = Network(11)
    x = net.conv(net.image((1, 21, 10, 2), dtype), 16, activation="RELU")
    x = net.add(x, net.conv(net.conv(x, 16, activation="RELU"), 16))
    main = net.conv(net.conv(x, 24, stride=2, activation="RELU"), 24)
    x = net.add(net.conv(x, 24, 1, stride=2), main)
    return net.save(path, net.pool(x, "AVERAGE", x.shape[1:3]))


def odd_windows(path, dtype="int8"):
    """Rows that are no whole number of words, rows that a stride skips, and uneven padding."""
    net = Network(12)
    x = net.conv(net.image((1, 38, 7, 1), dtype), 19, (4, 2))
    x = net.depthwise(x, (3, 2), dilation=2)
    x = net.conv(x, 21, (2, 1), stride=(3, 1), padding="VALID")
    x = net.pool(x, "MAX", 3, stride=(1, 2), padding="SAME")
    x = net.depthwise(x, (5, 1), multiplier=2)
    return net.save(path, net.pool(x, "MAX", x.shape[1:3]))


def biased(path, dtype="int8"):
    """Additions whose second input repeats: a constant one, and one that is computed."""
    net = Network(15)
    computed = net.dense(net.image((1, 5), dtype), 18)
    x = net.conv(net.image((1, 20, 6, 2), dtype), 18)
    x = net.add(x, net.constant(np.arange(-90, 90, 10).astype(dtype), 0.01, 3))
    x = net.add(net.depthwise(x), computed, activation="RELU")
    return net.save(path, net.pool(x, "AVERAGE", x.shape[1:3]))


def two_heads(path, dtype="int8"):
    """A chain with several results, one of which it also reads itself, and a mean."""
    net = Network(13)
    trunk = net.conv(net.image((1, 24, 8, 3), dtype), 32)
    tap = net.conv(net.depthwise(trunk, stride=2), 3, 1)
    wide = net.conv(tap, 48)
    mean = net.like(wide, (1, 48))
    net.operator("MEAN", [wide, net.constant(np.int32([1, 2]))], mean, options("ReducerOptions"))
    return net.save(path, mean, tap, net.depthwise(trunk, (5, 1), stride=(4, 8)))


def cut_and_joined(path, dtype="int8"):
    """Along the rows, where the parts are runs of bytes."""
    net = Network(14)
    x = net.conv(net.image((1, 12, 5, 3), dtype), 7)
    parts = [net.like(x, (1, 4, 5, 7)) for _ in range(3)]
    net.operator(
        "SPLIT", [net.constant(np.int32(1)), x], parts, options("SplitOptions", numSplits=3)
    )
    pooled = [net.pool(part, "MAX", 2, stride=1, padding="SAME") for part in parts[::-1]]
    joined = net.like(x)
    net.operator("CONCATENATION", pooled, joined, options("ConcatenationOptions", axis=1))
    return net.save(path, net.conv(joined, 4))


def generic_layers(path, dtype="int8"):
    """Operators that TVM lowers, with tables, broadcasts, padding and a change of layout."""
    net = Network(15)
    planes = net.image((1, 2, 26, 6), dtype)
    order = net.constant(np.int32([0, 2, 3, 1]))
    x = net.operator("TRANSPOSE", [planes, order], net.like(planes, (1, 26, 6, 2)))
    x = net.conv(x, 20)
    x = net.operator("HARD_SWISH", [x], net.like(x))
    other = net.pool(x, "MAX", 3, stride=1, padding="SAME")
    joined = net.like(x, (1, 26, 6, 40))
    net.operator("CONCATENATION", [x, other], joined, options("ConcatenationOptions", axis=3))
    margins = net.constant(np.int32([[0, 0], [3, 2], [1, 0], [0, 0]]))
    x = net.operator("PAD", [joined, margins], net.like(x, (1, 31, 7, 40)))
    x = net.add(net.pool(x, "AVERAGE", 2, stride=(2, 1)), net.image((1, 1, 1, 40), dtype))
    bounds = [net.constant(np.int32(row)) for row in ([0, 2, 1, 0], [1, 14, 5, 40], [1, 2, 1, 1])]
    cropped = net.like(x, (1, 6, 4, 40))
    x = net.operator("STRIDED_SLICE", [x, *bounds], cropped, options("StridedSliceOptions"))
    return net.save(path, net.pool(x, "AVERAGE", x.shape[1:3]))


CHAINED = [biased, residual, odd_windows, two_heads, generic_layers]


def long_signal(path, samples, axis):
    """Its samples lie along the height or the width."""

    def along(count):
        return (count, 1) if axis == 1 else (1, count)

    net = Network()
    x = net.conv(net.image((1, *along(samples), 1)), 4, along(9))
    return net.save(path, net.pool(net.depthwise(x), "AVERAGE", along(4)))
