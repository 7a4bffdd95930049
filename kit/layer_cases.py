"""Shapes and quantisations of the hot layers. Every family of kernels must get them all right.

Each function builds one model with many independent layers, so that one firmware checks them all.
"""

from itertools import cycle

import numpy as np

from kit.networks import Network

# Input shape, output channels, window, settings.
CONVOLUTIONS = [
    ((1, 5, 4, 16), 8, 1, {"activation": "RELU"}),
    ((1, 7, 1, 13), 7, 1, {}),
    ((1, 2, 4, 70), 5, 1, {"activation": "RELU6", "scale": 0.04}),
    ((1, 6, 5, 8), 6, 1, {"stride": 2}),
    ((1, 9, 8, 3), 8, 3, {"stride": 2, "activation": "RELU"}),
    ((1, 11, 6, 1), 9, (10, 4), {"stride": 2, "activation": "RELU"}),
    ((1, 6, 7, 16), 4, 3, {}),
    ((1, 7, 7, 5), 1, 3, {"padding": "VALID", "activation": "RELU", "zero_point": -30}),
    ((1, 8, 9, 6), 3, (3, 2), {"dilation": (2, 3), "per_channel": False}),
    ((1, 1, 20, 7), 10, (1, 5), {"stride": (1, 3), "activation": "RELU_N1_TO_1"}),
    ((1, 2, 3, 2), 2, 5, {}),
    ((1, 5, 5, 12), 9, 3, {"groups": 3}),
    ((2, 4, 3, 4), 4, 3, {}),
]
DEPTHWISE = [
    ((1, 6, 5, 8), 3, {"activation": "RELU"}),
    ((1, 8, 12, 4), 3, {"stride": 2, "activation": "RELU"}),
    ((1, 7, 9, 7), 3, {"stride": 2}),
    ((1, 5, 23, 3), 3, {"padding": "VALID", "activation": "RELU6", "scale": 0.04}),
    ((1, 1, 1, 6), 3, {}),
    ((1, 2, 2, 21), 3, {"stride": (1, 2)}),
    ((1, 7, 6, 10), 5, {"activation": "RELU"}),
    ((1, 18, 1, 12), (15, 1), {"padding": "VALID"}),
    ((1, 6, 7, 5), (2, 3), {"dilation": 2}),
    ((1, 9, 8, 1), (4, 3), {"multiplier": 8, "stride": 2, "activation": "RELU"}),
    ((1, 5, 4, 3), 3, {"multiplier": 2}),
    ((1, 4, 4, 6), 3, {"multiplier": 3, "activation": "RELU"}),
]
# Input shape, units, settings.
DENSE = [
    ((1, 64), 12, {}),
    ((1, 131), 7, {"activation": "RELU", "per_channel": True}),
    ((1, 3), 1, {}),
    ((1, 1), 18, {"bias": False}),
    ((1, 2502), 5, {}),
    ((4, 30), 6, {"activation": "RELU"}),
]
# Input shape, kind, window, settings.
POOLS = [
    ((1, 25, 5, 8), "AVERAGE", (25, 5), {}),
    ((1, 20, 20, 5), "AVERAGE", 20, {}),
    ((1, 7, 6, 7), "AVERAGE", 3, {"stride": 2, "padding": "SAME"}),
    ((1, 6, 6, 4), "AVERAGE", 2, {"activation": "RELU"}),
    ((1, 8, 6, 12), "MAX", 2, {}),
    ((1, 7, 5, 3), "MAX", 3, {"stride": (2, 1), "padding": "SAME", "activation": "RELU6"}),
]


def convolutions(path, dtype="int8"):
    net = Network(1)
    cases = CONVOLUTIONS
    return net.save(path, *(net.conv(net.image(s, dtype), c, k, **more) for s, c, k, more in cases))


def depthwise(path, dtype="int8"):
    net = Network(2)
    return net.save(
        path, *(net.depthwise(net.image(s, dtype), k, **more) for s, k, more in DEPTHWISE)
    )


def dense(path, dtype="int8"):
    net = Network(3)
    return net.save(path, *(net.dense(net.image(s, dtype), n, **more) for s, n, more in DENSE))


def pools_and_adds(path, dtype="int8"):
    net = Network(4)
    outputs = [net.pool(net.image(s, dtype), kind, k, **more) for s, kind, k, more in POOLS]
    for shape, second, activation in [
        ((1, 16, 16, 8), (1, 16, 16, 8), "RELU"),
        ((1, 15, 11, 7), (1, 15, 11, 7), "NONE"),
        ((1, 3), (1, 3), "RELU6"),
        ((1, 4, 3, 5), (1, 1, 1, 5), "NONE"),
        ((1, 4, 3, 5), (3, 5), "RELU"),
        ((2, 7, 3), (7, 3), "NONE"),
    ]:
        other = net.image(second, dtype) if dtype != "int8" else net.input(second, dtype, 0.017, 40)
        outputs.append(net.add(net.image(shape, dtype), other, activation=activation))
    return net.save(path, *outputs)


def extremes(path):
    """Left shifts, huge shifts, ties, dead channels, and weights of -128 that saturate."""
    net = Network(5)
    gains = np.array([1, 3000, 1e-4, 40, 1e-9, 0.02, 400, 1])

    def saturate(weights):
        weights[...] = np.where(weights < 60, -128, 127)

    def thin_out(weights):
        weights[...] = np.sign(weights) * (np.abs(weights) > 100)
        weights[..., 2] = 0
        if len(weights) > 1:
            weights[3] = 0

    outputs = []
    for activation in ("NONE", "RELU"):
        for settings in (
            {"gain": gains, "edit": thin_out},
            {"gain": 30.0, "edit": thin_out},
            {"gain": 0.1, "edit": saturate},
        ):
            settings = {"activation": activation, **settings}
            outputs.append(net.conv(net.image((1, 4, 5, 96)), 8, **settings))
            outputs.append(net.depthwise(net.image((1, 6, 7, 8)), **settings))
            outputs.append(net.dense(net.image((1, 900)), 8, per_channel=True, **settings))
    return net.save(path, *outputs)


def epilogues(path):
    """Every kind of weighted layer, followed in turn by each tail that its epilogue can take."""
    net = Network(6)

    def other(x, scale):
        return net.input(x.shape, "int8", scale, int(net.random.integers(-128, 128)))

    tails = [
        lambda x: net.add(x, other(x, 0.017), activation="RELU"),
        lambda x: net.sigmoid(net.add(other(x, 0.09), x)),
        lambda x: net.add(net.sigmoid(x), other(x, 0.004), name="SUB", scale=0.006),
        # Equal scales, and a sum that is halved, make every second result a tie.
        lambda x: net.add(x, other(x, x.scale), scale=2 * np.float32(x.scale)),
        lambda x: net.relu6(net.add(x, other(x, 0.011), name="SUB")),
        net.sigmoid,
        lambda x: net.add(x, other(x, 4 * np.float32(x.scale) / 3), activation="RELU_N1_TO_1"),
    ]
    layers = [
        *(net.conv(net.image(s), c, k, **more) for s, c, k, more in CONVOLUTIONS),
        *(net.depthwise(net.image(s), k, **more) for s, k, more in DEPTHWISE),
        *(net.dense(net.image(s), n, **more) for s, n, more in DENSE[:2] + DENSE[-1:]),
        net.conv(net.image((1, 3, 4, 3)), 140, 1),
    ]
    return net.save(path, *(tail(x) for x, tail in zip(layers, cycle(tails))))


INT8_CASES = [convolutions, depthwise, dense, pools_and_adds, extremes, epilogues]
