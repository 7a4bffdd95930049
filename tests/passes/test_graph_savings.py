"""Dropped channels and clamps change no bit of any result."""

import pytest

from kit.checks import assert_matches_reference
from kit.networks import Network


def without(*channels, axis=0):
    def edit(weights):
        weights.swapaxes(0, axis)[list(channels)] = 0

    return edit


def kept(metadata):
    return {f["source_ops"][0]["index"]: f.get("kept_channels") for f in metadata["functions"]}


def test_constants_fold_through_depthwise_pool_and_flatten(tmp_path):
    net = Network()
    x = net.conv(net.image((1, 8, 8, 3)), 6, edit=without(1, 4))
    x = net.pool(net.depthwise(x, padding="VALID"), "MAX", 2)
    y = net.dense(net.reshape(x, (1, 54)), 4)
    metadata = assert_matches_reference(net.save(tmp_path / "m.tflite", y))
    assert kept(metadata) == {0: [0, 2, 3, 5], 1: [0, 2, 3, 5], 2: [0, 2, 3, 5], 4: None}


@pytest.mark.parametrize("padded_layer", ["conv", "depthwise"])
def test_a_constant_that_differs_from_the_border_stays(padded_layer, tmp_path):
    net = Network(3)
    x = net.conv(net.image((1, 6, 6, 3)), 4, edit=without(2), gain=3.0)
    y = net.conv(x, 3) if padded_layer == "conv" else net.conv(net.depthwise(x), 3, 1)
    metadata = assert_matches_reference(net.save(tmp_path / "m.tflite", y))
    assert kept(metadata)[0] is None


def test_a_constant_that_equals_the_border_goes(tmp_path):
    net = Network()
    x = net.conv(net.image((1, 6, 6, 3)), 4, edit=without(2), bias=False, activation="RELU")
    metadata = assert_matches_reference(net.save(tmp_path / "m.tflite", net.conv(x, 3)))
    assert kept(metadata)[0] == [0, 1, 3]


def test_dropping_spreads_backwards_and_stops_at_outputs(tmp_path):
    def reads_channel_0_for_output_1_alone(weights):
        weights[[0, 2], ..., 0] = 0

    net = Network()
    exposed = net.conv(net.image((1, 4, 4, 3)), 4, 1, edit=without(3))
    first = net.conv(exposed, 4, 1)
    second = net.conv(first, 3, edit=reads_channel_0_for_output_1_alone)
    last = net.conv(second, 2, 1, edit=without(1, axis=3))
    metadata = assert_matches_reference(net.save(tmp_path / "m.tflite", last, exposed))
    assert kept(metadata) == {0: None, 1: [1, 2, 3], 2: [0, 2], 3: None}


def test_a_layer_with_no_live_channel_still_compiles(tmp_path):
    net = Network()
    x = net.conv(net.image((1, 4, 4, 3)), 4, edit=without(0, 1, 2, 3))
    y = net.conv(net.depthwise(x, padding="VALID"), 2, 1)
    assert kept(assert_matches_reference(net.save(tmp_path / "m.tflite", y)))[0] == [0]


@pytest.mark.parametrize(("gain", "has_clamp"), [(1.0, True), (0.01, False)])
def test_only_a_clamp_that_can_bind_costs_code(gain, has_clamp, tmp_path):
    net = Network()
    y = net.conv(net.image((1, 4, 4, 8)), 4, 1, activation="RELU_N1_TO_1", scale=0.03, gain=gain)
    assert_matches_reference(net.save(tmp_path / "m.tflite", y), "mps2_an386")
    assembly = (tmp_path / "m-mps2_an386/model/src/m_kernels.S").read_text()
    assert ("movgt" in assembly) == has_clamp
