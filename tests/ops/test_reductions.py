"""Operators that combine elements along axes."""

import numpy as np
import pytest

from kit.operator_bench import LITERT, check_operators

AXES = [([1, 2], True), ([-1], False), ([0, 2, 2], False), ([0, 1, 2, 3], False)]


def reduce(bench, name, x, make_output):
    for axes, keep in AXES:
        shape = np.zeros(x.shape).sum(tuple(set(axes)), keepdims=keep).shape
        bench.apply(
            name, [x, bench.ints(axes)], make_output(shape), "ReducerOptions", keepDims=keep
        )


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_sums_and_means(dtype):
    def build(bench):
        x = bench.real((2, 7, 5, 11), dtype)
        reduce(bench, "MEAN", x, lambda shape: bench.result(shape, dtype, 1.5))
        reduce(bench, "MEAN", x, lambda shape: bench.like(x, shape))
        reduce(bench, "SUM", x, lambda shape: bench.result(shape, dtype, 50))

    check_operators(build, folds=dtype == "float32")


def test_extremes():
    def build(bench):
        for dtype in ("int8", "float32"):
            x = bench.real((2, 3, 4, 5), dtype)
            for name in ("REDUCE_MAX", "REDUCE_MIN"):
                reduce(bench, name, x, lambda shape, x=x: bench.like(x, shape))
            ties = bench.real((4, 9, 3), dtype, values=bench.random.integers(-2, 2, (4, 9, 3)))
            for name, axis, shape in (("ARG_MAX", 1, (4, 3)), ("ARG_MIN", -1, (4, 9))):
                bench.apply(name, [ties, bench.ints(axis)], bench.tensor(shape, "int32"))
        flags = bench.source((2, 3, 2, 3), "bool", values=bench.random.random((2, 3, 2, 3)) < 0.85)
        reduce(bench, "REDUCE_ALL", flags, lambda shape: bench.like(flags, shape))

    check_operators(build)


def test_reductions_that_only_litert_runs():
    def build(bench):
        sources = {
            "REDUCE_PROD": bench.source((2, 2, 2, 2), "float32"),
            "REDUCE_ANY": bench.source((2, 1, 2, 2), "bool"),
            "REDUCE_MAX": bench.real((2, 3, 2, 4), "int16"),
        }
        counts = bench.source((2, 2, 2, 2), "int32", span=(-3, 3))
        for name, x in [*sources.items(), *((n, counts) for n in ("REDUCE_PROD", "SUM", "MEAN"))]:
            reduce(bench, name, x, lambda shape, x=x: bench.like(x, shape))
        x, output = bench.real((9,), "float32"), bench.tensor((), "int64")
        bench.apply("ARG_MAX", [x, bench.ints(0)], output, "ArgMaxOptions", outputType=4)

    check_operators(build, LITERT)


def test_quantised_products():
    def build(bench):
        for dtype in ("int8", "int16"):
            inputs = [bench.real((2, 60, 2), dtype, 2), bench.ints([0, 2])]
            bench.apply("REDUCE_PROD", inputs, bench.result((60,), dtype), "ReducerOptions")

    check_operators(build, LITERT, folds=False)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_batch_matmul(dtype):
    def build(bench):
        cases = [
            ((2, 3, 5, 7), (2, 3, 7, 4), (2, 3, 5, 4), False, False),
            ((2, 1, 7, 5), (3, 4, 7), (2, 3, 5, 4), True, True),
            ((5, 7), (2, 4, 7), (2, 5, 4), False, True),
        ]
        for first, second, shape, adj_x, adj_y in cases:
            inputs = [bench.real(first, dtype), bench.real(second, dtype)]
            output = bench.result(shape, dtype, 40)
            bench.apply(
                "BATCH_MATMUL", inputs, output, "BatchMatMulOptions", adjX=adj_x, adjY=adj_y
            )
        scale = (*bench.quantization(dtype, 1), None)[0]
        matrix = bench.constant(bench.random.uniform(-127, 127, (7, 6)).astype(dtype), scale)
        inputs = [bench.real((2, 5, 7), dtype), matrix]
        bench.apply("BATCH_MATMUL", inputs, bench.result((2, 5, 6), dtype, 9), "BatchMatMulOptions")

    check_operators(build, folds=False)
