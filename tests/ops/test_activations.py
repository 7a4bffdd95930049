"""Functions of one variable, on every value of the integer types."""

import numpy as np
import pytest

from kit.operator_bench import LITERT, check_operators

SATURATING = {
    "int8": {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)},
    "int16": {"LOGISTIC": (2**-15, 0), "TANH": (2**-15, 0)},
}


@pytest.mark.parametrize(
    ("dtype", "scales"),
    [("int8", (0.002, 0.023, 0.0625, 0.11, 0.9)), ("int16", (2**-12, 2**-11, 0.00007, 0.0009))],
)
def test_integer_activations(dtype, scales):
    def build(bench):
        for scale in scales:
            x = bench.sweep(dtype, scale, bench.quantization(dtype)[1])

            def rescaled(x=x):
                scale = x.scale * bench.random.uniform(0.5, 1.1)
                return bench.tensor(x.shape, dtype, scale, bench.quantization(dtype)[1])

            for name, quantization in SATURATING[dtype].items():
                bench.apply(name, [x], bench.tensor(x.shape, dtype, *quantization))
            bench.apply("RELU", [x], rescaled())
            bench.apply("RELU6", [x], bench.like(x))
            slope = bench.random.uniform(-1, 1.5)
            bench.apply("LEAKY_RELU", [x], rescaled(), "LeakyReluOptions", alpha=slope)
            if dtype == "int8":
                bench.apply("HARD_SWISH", [x], rescaled())

    check_operators(build)


def test_float_activations():
    def build(bench):
        x = bench.source((3, 70), "float32", span=(-9, 9))
        for name in ("LOGISTIC", "TANH", "RELU", "RELU6", "HARD_SWISH"):
            bench.apply(name, [x], bench.like(x))
        bench.apply("LEAKY_RELU", [x], bench.like(x), "LeakyReluOptions", alpha=0.2)
        far = bench.source((4,), "float32", values=[-1e30, -200, 200, 1e30])
        for name in ("LOGISTIC", "TANH"):
            bench.apply(name, [far], bench.like(far))

    check_operators(build)


def test_relus_that_change_the_scale():
    """TFLite Micro lacks two of them, and ignores the output's scale in RELU6."""

    def build(bench):
        for x in (bench.sweep("int8", 0.07, 11), bench.real((99,), "float32", span=(-9, 9))):
            for name in ("RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
                bench.apply(name, [x], bench.result(x.shape, x.dtype, 7))

    check_operators(build, LITERT)


def test_a_chain_over_one_int8_tensor_is_one_table():
    def build(bench):
        x = bench.sweep("int8", 0.05, -4)
        gate = bench.operator("LOGISTIC", [x], bench.tensor(x.shape, "int8", 1 / 256, -128))
        swish = bench.operator("MUL", [x, gate], bench.result(x.shape, "int8"))
        bench.apply("SUB", [swish, bench.constant(np.int8(40), 0.02)], bench.like(x), "SubOptions")

    (function,) = check_operators(build)["functions"]
    assert [op["type"] for op in function["source_ops"]] == ["LOGISTIC", "MUL", "SUB"]
    assert function["constants_bytes"] == 256
