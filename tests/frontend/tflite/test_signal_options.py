"""What the signal operators refuse, and their states inside control flow."""

import copy
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

from kit import signal_networks as ops
from kit.checks import assert_matches_reference, microdeploy
from kit.control_flow import if_else, is_negative
from kit.networks import Network
from kit.tflite_writer import packed
from microdeploy.errors import InputError
from microdeploy.frontend.tflite.importer import import_tflite


def alone(model, operator):
    """A copy of the model that holds only that operator."""
    model = copy.deepcopy(model)
    graph = model.subgraphs[0]
    graph.operators = [graph.operators[operator]]
    graph.inputs = [at for at in graph.operators[0].inputs if not graph.tensors[at].buffer]
    graph.outputs = list(graph.operators[0].outputs)
    return model


def refusal(model):
    with pytest.raises(InputError) as caught:
        import_tflite(packed(model), {})
    return caught.value.message


def test_every_option_is_refused_by_name_when_missing_or_absurd():
    net, tried = Network(), 0
    ops.every_operator(net)
    for place, operator in enumerate(net.graph.operators):
        options = flexbuffers.Loads(bytes(operator.customOptions or flexbuffers.Dumps({})))
        model = alone(net.model, place)
        (damaged,) = model.subgraphs[0].operators
        for name in options:
            without = {key: value for key, value in options.items() if key != name}
            for changed in (without, *(options | {name: value} for value in (-1, 2**31, "four"))):
                damaged.customOptions = list(flexbuffers.Dumps(changed))
                assert f" {name} is" in refusal(model)
            tried += 1
        if options:
            damaged.customOptions = list(flexbuffers.Dumps(options | {"axis": 1}))
            assert "'axis' is not supported" in refusal(model)
            damaged.customOptions = operator.customOptions[3:-1]
            assert "is missing" in refusal(model)
    assert tried == 31


def _sound(net, *shape):
    return net.input(shape, "int16")


def _bank(net, first_bin=0, first_weight=0, width=2, channels=1):
    tables = [[1, 2, 3, 4]] * 2 + [[0, first_bin], [0, first_weight], [2, width]]
    inputs = [net.input((8,), "uint32"), *(net.constant(np.int16(table)) for table in tables)]
    results = [((channels,), "uint64")]
    return ops.signal(net, "FilterBank", inputs, results, num_channels=channels)


def _levels(net, count=4):
    return net.input((count,), "uint32")


@pytest.mark.parametrize(
    ("build", "phrase"),
    [
        (lambda n: ops.rfft(n, _sound(n, 20), 16), "its input has 20 samples"),
        (lambda n: ops.rfft(n, _sound(n, 8), 15), "must be even"),
        (lambda n: ops.rfft(n, _sound(n, 8), 28), "no prime factor above 5"),
        (lambda n: ops.rfft(n, n.input((8,), "int8"), 8), "only for int16, int32, float32"),
        (lambda n: ops.window(n, _sound(n, 10), _sound(n, 4)), "no whole number of windows"),
        (lambda n: ops.auto_scale(n, _sound(n, 2, 4))[0], "must be a vector"),
        (lambda n: ops.energy(n, _sound(n, 10), 0, 6), "end_index is 6, and must be from 0 to 5"),
        (lambda n: ops.energy(n, _sound(n, 10), 4, 2), "below its end_index"),
        (lambda n: _bank(n, first_bin=7), "band 1 lies outside its 8 bins"),
        (lambda n: _bank(n, first_bin=-1), "band 1 lies outside its 8 bins"),
        (lambda n: _bank(n, first_weight=3), "band 1 lies outside its 4 weights"),
        (lambda n: _bank(n, width=-2), "band 1 lies outside its 4 weights"),
        (lambda n: _bank(n, channels=2), "needs 3 values in input 3"),
        (lambda n: ops.subtract_noise(n, _levels(n), num_channels=5)[0], "its input has 4"),
        (lambda n: ops.pcan(n, _levels(n), _levels(n), _sound(n, 124)), "needs 125 values"),
        (lambda n: ops.pcan(n, _levels(n), _levels(n, 3), _sound(n, 125)), "differ in channels"),
        (lambda n: ops.delay(n, _sound(n, 4), 2**31 - 1), "its state has the shape"),
        (lambda n: ops.framer(n, _sound(n, 10), 8, 4, True)[0], "does not divide"),
        (lambda n: ops.framer(n, _sound(n, 8), 2, 4, True)[0], "exceeds its frame_size"),
        (lambda n: ops.stacker(n, _sound(n, 4), 1, 0, 3)[0], "stacks only 2 frames"),
        (lambda n: ops.overlap_add(n, _sound(n, 1, 4), 5), "frame_step is 5"),
        (
            lambda n: ops.signal(n, "Irfft", [_sound(n, 9)], [((8,), "int16")], T=7, fft_length=8),
            "needs rows of 10",
        ),
        (
            lambda n: ops.signal(n, "Rfft", [_sound(n, 8)], [((8,), "int16")], T=7, fft_length=8),
            "declared as [8], and its options give [10]",
        ),
    ],
)
def test_what_would_reach_out_of_bounds_is_refused(build, phrase):
    net = Network()
    net.returns(build(net))
    assert phrase in refusal(net.model)


def test_a_state_in_a_branch_moves_only_when_the_branch_runs():
    net = Network()
    flag = is_negative(net, net.input((1,), "float32"))
    arms = (lambda arm, x: [ops.delay(arm, x, 5)]), (lambda arm, x: [ops.delay(arm, x, 2)])
    model = net.save(Path("branch.tflite"), *if_else(net, flag, [_sound(net, 3)], *arms))
    metadata = assert_matches_reference(model, samples=16)
    assert metadata["memory"]["state_bytes"] >= 2 * (5 + 2)


def test_a_whole_chain_is_judged_layer_by_layer():
    net = Network()
    model = net.save(Path("chain.tflite"), *ops.every_operator(net))
    result = microdeploy("validate", model, "--board", "host", "--per-layer", "--json").json
    assert result["passed"]
    assert sum(layer["verdict"] != "unchecked" for layer in result["layers"]) >= 12
