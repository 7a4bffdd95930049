"""The Arm DSP kernels, on an emulated Cortex-M4, against TFLite Micro."""

import pytest

from kit import layer_cases
from kit.checks import assert_matches_reference
from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from kit.rig import Build, checked_kernels
from kit.row_pieces import run_in_pieces
from microdeploy.kernels import arm_dsp, portable

BOARD = "mps2_an386"


def large_layers(path):
    """Sizes at which offsets go out of reach, and loops appear inside routines."""
    net = Network(6)
    return net.save(
        path,
        net.depthwise(net.image((1, 3, 41, 70)), activation="RELU"),
        net.depthwise(net.image((1, 4, 38, 5)), stride=2),
        net.depthwise(net.image((1, 2, 7, 1030))),
        net.depthwise(net.image((1, 7, 20, 61)), 5, padding="VALID"),
        net.depthwise(net.image((1, 8, 8, 9)), 7, multiplier=2),
        net.depthwise(net.image((1, 3, 3, 4)), 1),
        net.conv(net.image((1, 4, 2, 87)), 6, 3, activation="RELU"),
        net.conv(net.image((1, 2, 2, 403)), 3, 1),
        net.conv(net.image((1, 2, 2, 1100)), 6, 1),
        net.conv(net.image((1, 1, 4, 5)), 2100, 1),
    )


@pytest.mark.parametrize("optimize", ["speed", "flash"])
@pytest.mark.parametrize("case", [*layer_cases.INT8_CASES, large_layers])
def test_any_rows_at_the_stated_lead(case, optimize, tmp_path, monkeypatch):
    run_in_pieces(monkeypatch, arm_dsp, portable)
    model = case(tmp_path / "case.tflite")
    names = checked_kernels(model, Build("cortex-m4"), optimize)
    tuned = [kernel.startswith("arm_dsp") for kernel in names]
    # A layer with fewer channels than a word holds is left to the portable kernels.
    assert tuned.count(False) <= 2


def test_a_dilated_pool(tmp_path):
    graph = OnnxGraph()
    x = graph.input(1, 4, 3, 3, dtype="int8")
    pooled = graph.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2])
    assert_matches_reference(graph.save(tmp_path / "pool.onnx", pooled), BOARD)
