"""Networks that give reports something to say."""

import numpy as np

from kit.networks import Network


def tall_network(path):
    """Wide in the middle, so that it runs row by row when RAM is favoured."""
    net = Network(1)
    x = net.conv(net.image((1, 24, 8, 2)), 16, activation="RELU")
    x = net.conv(net.depthwise(x, activation="RELU"), 2, 1)
    return net.save(path, net.dense(x, 4))


def pruned_network(path):
    """Channels 2, 3 and 7 of its first layer are constant."""

    def silence(weights):
        weights[[2, 3, 7]] = 0

    net = Network(2)
    x = net.conv(net.image((1, 6, 6, 3)), 8, edit=silence, activation="RELU")
    return net.save(path, net.conv(net.conv(x, 6, 1), 4))


def partly_float_network(path, name="features"):
    """An int8 layer, and then three float operators that fuse."""
    net = Network(3)
    x = net.dense(net.image((1, 16), name=name), 8)
    for operator in ("DEQUANTIZE", "TANH", "LOGISTIC"):
        x = net.operator(operator, [x], net.tensor((1, 8), "float32", name=f"{name} {operator}"))
    return net.save(path, x)


def random_inputs(shape, count):
    return np.random.default_rng(0).integers(-128, 128, (count, *shape), np.int8)
