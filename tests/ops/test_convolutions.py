"""The less common forms of convolutions and dense layers."""

import math

import numpy as np
import pytest

from kit.checks import microdeploy, public_model
from kit.operator_bench import LITERT, check_operators

SAME, VALID = 0, 1
BIASES = {"int8": "int32", "int16": "int64", "float32": "float32"}
TYPES = pytest.mark.parametrize("dtype", BIASES)


def parameters(
    bench, x, shape, axis=0, *, bias="usual", known=True, per_channel=True, zero_point=0
):
    """Weights and a bias that keep results near the range of `x`."""
    channels, is_float = shape[axis], x.dtype == "float32"
    scales = bench.random.uniform(0.5, 1.5, channels if per_channel else 1)
    scales = np.float32(scales / 127 / math.sqrt(math.prod(shape) / channels))
    bias_scales = None if is_float else scales * np.float32(x.scale)
    add = bench.constant if known else bench.given
    values = bench.random.uniform(-127, 127, shape)
    weights = (
        add(np.float32(values / 99)) if is_float else add(np.int8(values), scales, zero_point, axis)
    )
    offsets = bench.random.uniform(-1, 1, channels) * (1 if is_float else 9000)
    dtype = BIASES[x.dtype] if bias == "usual" else bias
    return [weights, add(offsets.astype(dtype), bias_scales) if dtype else None]


def transposed(bench, x, taps, stride, padding, size, activation="NONE", **choices):
    weights, bias = parameters(bench, x, (3, *taps, x.shape[3]), **choices)
    shape = (x.shape[0], *size, 3)
    inputs = [bench.ints(shape), weights, x, *([bias] if bias else [])]
    fields = {
        "strideH": stride[0],
        "strideW": stride[1],
        "padding": padding,
        "activation": activation,
    }
    bench.apply(
        "TRANSPOSE_CONV", inputs, bench.result(shape, x.dtype), "TransposeConvOptions", **fields
    )


def transposed_cases(dtype):
    def build(bench):
        x = bench.real((1, 4, 5, 6), dtype)
        transposed(bench, x, (3, 3), (2, 2), SAME, (8, 10))
        transposed(bench, x, (3, 3), (2, 2), SAME, (7, 9), bias=None)
        transposed(bench, x, (2, 4), (2, 2), SAME, (8, 10))
        transposed(bench, x, (5, 3), (3, 2), VALID, (14, 12))
        transposed(bench, x, (1, 2), (2, 3), SAME, (8, 15))
        transposed(bench, x, (3, 4), (1, 1), SAME, (4, 5), per_channel=False)
        transposed(bench, bench.real((2, 1, 2, 3), dtype), (7, 9), (2, 4), SAME, (2, 8))
        if dtype != "float32":
            transposed(bench, x, (2, 3), (1, 1), VALID, (5, 7), "RELU")
        if dtype == "int16":
            transposed(bench, x, (1, 4), (1, 2), SAME, (4, 10), bias="int16")

    return build


@TYPES
def test_transposed_convolution(dtype):
    check_operators(transposed_cases(dtype), folds=False)


def test_transposed_convolution_takes_tuned_kernels():
    metadata = check_operators(transposed_cases("int8"), folds=False, board="mps2_an386")
    single = [f for f in metadata["functions"] if f["macs"] and f["arguments"][0]["shape"][0] == 1]
    assert single and all(function["kernel"] != "tvm_loops" for function in single)


def convolutions(bench, x, **choices):
    """One of each kind, on an input of the shape (2, 5, 6, 4)."""
    window = {"strideH": 2, "strideW": 1, "padding": SAME, "dilationWFactor": 2}
    inputs, output = (
        [x, *parameters(bench, x, (6, 3, 2, 2), **choices)],
        bench.result((2, 3, 6, 6), x.dtype),
    )
    bench.apply("CONV_2D", inputs, output, "Conv2DOptions", **window)
    if choices.get("bias") != "int32":
        inputs = [x, *parameters(bench, x, (1, 7, 3, 8), 3, **choices)]
        output = bench.result((2, 3, 6, 8), x.dtype)
        bench.apply(
            "DEPTHWISE_CONV_2D",
            inputs,
            output,
            "DepthwiseConv2DOptions",
            depthMultiplier=2,
            **window,
        )
    for per_channel in (False, True):
        dense(bench, x, per_channel=per_channel, **choices)


def dense(bench, x, **choices):
    inputs = [x, *parameters(bench, x, (7, x.shape[-1]), **choices)]
    output = bench.result((*x.shape[:-1], 7), x.dtype)
    bench.apply("FULLY_CONNECTED", inputs, output, "FullyConnectedOptions", keepNumDims=True)


@TYPES
def test_weights_computed_at_run_time(dtype):
    def build(bench):
        x = bench.real((2, 5, 6, 4), dtype)
        convolutions(bench, x, known=False)
        transposed(bench, x, (3, 2), (2, 2), SAME, (10, 12), known=False)
        dense(bench, x, known=False, per_channel=False, bias=None, zero_point=7 * (dtype == "int8"))

    assert sum(f["macs"] for f in check_operators(build, folds=False)["functions"]) > 0


def test_unusual_quantisations():
    def build(bench):
        wide = bench.real((2, 5, 6, 4), "int16")
        convolutions(bench, wide, bias="int32")
        dense(bench, wide, bias=None)
        dense(bench, bench.real((3, 20), "int8"), per_channel=False, zero_point=-11)

    check_operators(build, folds=False)


def test_packed_int4_weights():
    def packed(bench, shape, scales, axis=0):
        data = bench.random.integers(0, 256, (math.prod(shape) + 1) // 2).astype(np.uint8)
        return bench.tensor(shape, "int4", scales, axis=axis, data=data)

    def build(bench):
        x, scales = bench.real((1, 5, 4, 3), "int8"), [0.02, 0.03, 0.05]
        bias = bench.constant(np.int32([40, -9, 0]), np.float32(scales) * np.float32(x.scale))
        window = {"strideH": 1, "strideW": 1}
        inputs = [x, packed(bench, (3, 3, 3, 3), scales), bias]
        bench.apply("CONV_2D", inputs, bench.result(x.shape, "int8"), "Conv2DOptions", **window)
        inputs, output = [x, packed(bench, (1, 3, 3, 3), scales, 3), bias], bench.like(x)
        bench.apply(
            "DEPTHWISE_CONV_2D",
            inputs,
            output,
            "DepthwiseConv2DOptions",
            depthMultiplier=1,
            **window,
        )
        inputs = [x, packed(bench, (9, 15), 0.03), None]
        bench.apply(
            "FULLY_CONNECTED", inputs, bench.result((4, 9), "int8"), "FullyConnectedOptions"
        )

    check_operators(build, folds=False)


def test_convolutions_that_only_litert_gets_right():
    def build(bench):
        transposed(
            bench, bench.real((1, 3, 3, 4), "float32"), (3, 3), (2, 2), SAME, (6, 6), "RELU6"
        )
        x = bench.real((1, 5, 6, 7, 2), "float32")
        inputs = [x, *parameters(bench, x, (2, 3, 3, 2, 4), 4)]
        strides = {"strideD": 1, "strideH": 2, "strideW": 3}
        bench.apply(
            "CONV_3D",
            inputs,
            bench.like(x, (1, 5, 3, 3, 4)),
            "Conv3DOptions",
            activation="RELU",
            **strides,
        )
        fields = strides | {"padding": VALID, "dilationDFactor": 2}
        bench.apply(
            "CONV_3D", inputs[:2], bench.like(x, (1, 3, 2, 2, 4)), "Conv3DOptions", **fields
        )
        y, weights = bench.real((2, 2, 3, 2, 4), "float32"), inputs[1]
        for shape, bias, more in (
            ((2, 2, 6, 6, 2), [bench.constant(np.float32([1, -1]))], {"activation": "RELU"}),
            ((2, 4, 7, 6, 2), [], {"padding": VALID, "dilationDFactor": 2}),
        ):
            given, output = [bench.ints(shape), weights, y, *bias], bench.like(y, shape)
            bench.apply("CONV_3D_TRANSPOSE", given, output, "Conv3DOptions", **strides, **more)

    check_operators(build, LITERT, folds=False)


SEANET = ["quantize0"] + [
    f"{name}{number}"
    for name in ("add", "conv", "leaky_relu", "pad", "strided_slice", "sub", "transpose_conv")
    for number in (0, 2, 4)
]


@pytest.mark.parametrize("case", SEANET)
def test_seanet_layers_equal_their_recorded_outputs(case):
    model = public_model(f"seanet/{case}.tflite")

    def read(path):
        values = path.read_text().replace(",", " ").split()
        return np.array(values, path.stem.rpartition("_")[2])

    np.savez("in.npz", *map(read, sorted(model.parent.glob(f"{case}_input*.csv"))))
    microdeploy("run", model, "--board", "host", "--input", "in.npz", "--output", "out.npz")
    (actual,) = np.load("out.npz").values()
    assert np.array_equal(actual.ravel(), read(model.with_name(f"{case}_golden_int16.csv")))
