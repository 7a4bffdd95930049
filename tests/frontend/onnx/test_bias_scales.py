"""In a QDQ file a bias may have any scale and zero point, and they count."""

from pathlib import Path

import numpy as np
import pytest

from kit.checks import assert_matches_reference
from kit.onnx_networks import OnnxGraph


@pytest.mark.parametrize("board", ["host", "mps2_an386"])
def test_a_bias_with_a_scale_of_its_own(board):
    g = OnnxGraph()

    def rounded(value, scale):
        return g.DequantizeLinear(g.QuantizeLinear(value, scale, np.int8(3)), scale, np.int8(3))

    def weights(*shape):
        return g.DequantizeLinear(g.random.integers(-127, 128, shape).astype(np.int8), 0.004)

    x, results = rounded(g.input(1, 3, 2, 2), 0.01), []
    for scale in (0.03, 1e-8, np.float32([0.02, 4e-5, 1e-7])):
        integers = np.int32(np.float32([1.5, -2, 0.7]) / scale)
        bias = g.DequantizeLinear(integers, scale, axis=0)
        layers = [
            g.Conv(x, weights(3, 3, 2, 2), bias),
            g.ConvTranspose(x, weights(3, 3, 2, 2), bias),
            g.Gemm(g.Flatten(x), weights(12, 3), bias),
            g.Add(g.MatMul(g.Flatten(x), weights(12, 3)), bias),
        ]
        results += [g.QuantizeLinear(layer, 0.03, np.int8(0)) for layer in layers]
    assert_matches_reference(g.save(Path("net.onnx"), *results), board)
