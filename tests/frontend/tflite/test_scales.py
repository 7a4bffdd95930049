"""Scales at which the references refuse a layer, or compute it in a way of their own."""

from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy
from kit.networks import Network
from kit.operator_bench import LITERT, MICRO, check_operators
from kit.recurrent import svdf
from microdeploy.validate.references import Job, Referee
from microdeploy.validate.references.child import RefusedError

# A layer, its input, the bias's place, how far its scale may be off, and whether that is checked.
LAYERS = {
    "dense": (lambda net, x: net.dense(x, 3, scale=0.05), "int8", 2, 1e-3, True),
    "dense_int16": (lambda net, x: net.dense(x, 3, scale=0.256), "int16", 2, 2e-5, True),
    "per_channel": (lambda net, x: net.dense(x, 3, per_channel=True), "int8", 2, 1, False),
    "conv": (
        lambda net, x: net.conv(net.reshape(x, (1, 2, 2, 1)), 2, per_channel=False),
        "int8",
        2,
        1,
        False,
    ),
    "svdf": (lambda net, x: svdf(net, x, 2, rank=2, memory=3), "int8", 3, 1e-5, True),
}


@pytest.mark.parametrize("share", [0.98, 1.02])
@pytest.mark.parametrize("name", LAYERS)
def test_a_bias_scale_is_refused_where_tflite_micro_refuses_it(name, share):
    build, dtype, position, margin, is_checked = LAYERS[name]
    net = Network()
    result = build(net, net.image((1, 4), dtype))
    bias = net.graph.tensors[net.graph.operators[-1].inputs[position]]
    bias.quantization.scale += np.float32(share * margin)
    path, is_refused = net.save(Path("net.tflite").resolve(), result), is_checked and share > 1
    message = microdeploy("compile", path, status=2 * is_refused).stderr
    job = Job(path, [[np.zeros((1, 4), dtype)]], 1)
    with Referee() as referee:
        if is_refused:
            assert f"its bias '{bias.name}' has the scale" in message
            with pytest.raises(RefusedError):
                referee.ask(MICRO, job)
        else:
            referee.ask(MICRO, job)


def _mean_without_a_scale(net):
    inputs = [net.image((1, 4)), net.constant(np.int32([1]))]
    return net.operator("MEAN", inputs, net.tensor((1,), "int8"))


def _svdf_that_overflows_its_state(net):
    result = svdf(net, net.image((1, 4)), 2, rank=2, memory=3)
    net.graph.tensors[net.graph.operators[-1].inputs[1]].quantization.scale = [1e6]
    return result


def _int16_with_a_zero_point(net):
    result = net.conv(net.image((1, 2, 2, 1), "int16"), 2)
    net.graph.tensors[result.index].quantization.zeroPoint = [-1]
    return result


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (_mean_without_a_scale, "has no scale"),
        (_svdf_that_overflows_its_state, "its state's scale is far too small"),
        (_int16_with_a_zero_point, "int16 must have a zero point of 0"),
    ],
)
def test_what_no_reference_computes_soundly_is_refused(build, reason):
    net = Network()
    message = microdeploy("compile", net.save(Path("net.tflite"), build(net)), status=2).stderr
    assert reason in " ".join(message.split())


def test_int8_without_scales_is_plain_arithmetic():
    net = Network()
    x = net.input((2, 6), "int8")
    results = [net.operator(name, [x, x], net.like(x)) for name in ("ADD", "MUL")]
    inputs = [x, net.constant(np.int32([1]))]
    results += [net.operator(name, inputs, net.like(x, (2,))) for name in ("MEAN", "SUM")]
    result = microdeploy("validate", net.save(Path("net.tflite"), *results), "--json").json
    assert result["largest_error"] == 0


def test_a_bias_scale_of_uint8_is_refused_as_by_litert():
    net = Network()
    x = net.input((1, 1, 1, 2), "uint8", 0.1, 128)
    result = net.conv(net.image(x.shape), 2, 1, per_channel=False)
    operator, tensors = net.graph.operators[0], net.graph.tensors
    operator.inputs[0], net.graph.inputs = x.index, [x.index]
    for index in (operator.inputs[1], result.index):
        tensors[index].type, tensors[index].quantization.zeroPoint = tensors[x.index].type, [128]
    tensors[operator.inputs[2]].quantization.scale = [0.5]
    path = net.save(Path("net.tflite").resolve(), result)
    assert "has the scale 0.5, and needs" in microdeploy("compile", path, status=2).stderr
    with Referee() as referee, pytest.raises(RefusedError, match="scale_diff"):
        referee.ask(LITERT, Job(path, [[np.zeros(x.shape, "uint8")]], 1))


def test_one_weight_scale_is_multiplied_in_float64():
    """The sums lie on either side of ties, where the last bits of the factor decide."""

    def build(bench):
        for scale in np.float32([0.0123, 0.0371, 0.0777]):
            x, step = bench.source((1, 1), "int8", scale, values=0), np.float32(3.3e-6)
            biases = np.int32((np.arange(20, 60, 4)[:, None] + 0.5) / (float(scale) * float(step)))
            biases = (biases + np.arange(-40, 40, dtype=np.int32)).ravel()
            weights = bench.constant(np.ones((biases.size, 1), np.int8), step)
            inputs = [x, weights, bench.constant(biases, scale * step)]
            result = bench.tensor((1, biases.size), "int8", 1.0)
            bench.apply("FULLY_CONNECTED", inputs, result, "FullyConnectedOptions")

    check_operators(build, MICRO, folds=False)


def test_hard_swish_far_below_its_outputs_step():
    def build(bench):
        for scale in (1e-3, 3e-4, 1e-4, 1e-6, 1e-7, 1e-9, 1e-12):
            x = bench.sweep("int8", scale, 7)
            for step in (0.1, scale):
                bench.apply("HARD_SWISH", [x], bench.tensor(x.shape, "int8", step, -5))

    check_operators(build, MICRO)
