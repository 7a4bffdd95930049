"""Mathematical functions, normalisation, running sums and resizing."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from kit.operator_bench import LITERT, MICRO, Bench, check_operators


def test_float_functions():
    def build(bench):
        x = bench.source((70,), "float32", values=np.r_[np.arange(-10, 10) / 2, np.linspace(-6, 6)])
        for name in ("ABS", "NEG", "CEIL", "FLOOR", "ROUND", "SIN", "COS", "EXP", "ELU", "SQUARE"):
            bench.apply(name, [x], bench.like(x))
        positive = bench.source((5, 9), "float32", span=(0.01, 50))
        for name in ("LOG", "SQRT", "RSQRT"):
            bench.apply(name, [positive], bench.like(positive))

    check_operators(build)


def test_integer_functions():
    def build(bench):
        for scale in (0.004, 0.031, 0.2):
            x = bench.sweep("int8", scale, 9)
            for name in ("ABS", "ELU"):
                bench.apply(name, [x], bench.result(x.shape, "int8", scale * 100))
            positive = bench.sweep("int8", scale, -128)
            bench.apply(
                "RSQRT", [positive], bench.tensor(x.shape, "int8", 0.002 / scale**0.5, -128)
            )
        x = bench.source((2**15,), "int16", 0.0002, values=np.arange(2**15))
        for scale in (0.0001, 0.003):
            bench.apply("RSQRT", [x], bench.tensor(x.shape, "int16", scale))
        x = bench.sweep("int16", 0.00013)
        bench.apply("ABS", [x], bench.like(x))
        bench.apply("ABS", [x], bench.result(x.shape, "int16"))
        bench.apply("ABS", [bench.source((30,), "int16")], bench.tensor((30,), "int16"))

    check_operators(build)


def test_functions_that_only_litert_runs():
    def build(bench):
        sources = [
            bench.sweep("int8", 0.03, 5),
            bench.sweep("int16", 0.0001),
            bench.source((99,), "float32", span=(0.1, 4)),
            bench.real((99,), "float32"),
        ]
        for x in sources:
            for approximate in (False, True):
                output = bench.result(x.shape, x.dtype)
                bench.apply("GELU", [x], output, "GeluOptions", approximate=approximate)
        for x in sources[:2]:
            bench.apply("EXP", [x], bench.result(x.shape, x.dtype, 30))
        for x in (bench.sweep("int8", 0.03, -128), bench.real((999,), "int16", span=(0, 32767))):
            for name in ("LOG", "SQRT"):
                bench.apply(name, [x], bench.result(x.shape, x.dtype))
        for dtype in ("int32", "float32"):
            x = bench.source((9,), dtype, values=np.r_[-4:5])
            for name in ("SIGN", "NEG", "ABS"):
                bench.apply(name, [x], bench.like(x))

    check_operators(build, LITERT)


def test_softmax_and_its_logarithm():
    def build(bench):
        for reach, shape in (
            (0.5, (40, 7)),
            (4, (3, 9, 100)),
            (11, (200, 3)),
            (40, (50, 12)),
            (300, (1,)),
        ):
            x = bench.real(shape, "int16", reach)
            output = bench.tensor(shape, "int16", 2**-15)
            bench.apply("SOFTMAX", [x], output, "SoftmaxOptions", beta=0.8)
            x = bench.real(shape, "int8", reach)
            output = bench.tensor(shape, "int16", 2**-16, -32768)
            bench.apply("SOFTMAX", [x], output, "SoftmaxOptions", beta=1.0)
            bench.apply("LOG_SOFTMAX", [x], bench.tensor(shape, "int8", 1 / 16, 127))
        x = bench.source((2, 3, 20), "float32", span=(-90, 90))
        bench.apply("LOG_SOFTMAX", [x], bench.like(x))

    check_operators(build, folds=False)


def test_l2_operators():
    def build(bench):
        for shape, span in (((300, 3), (-2, 2)), ((2, 50, 16), None), ((1, 20000), (100, 127))):
            x = bench.source(shape, "int8", 0.1, 0 if span == (-2, 2) else -100, span=span)
            bench.apply(
                "L2_NORMALIZATION", [x], bench.tensor(shape, "int8", 1 / 128), "L2NormOptions"
            )
        x = bench.real((1, 5, 7, 3), "float32")
        for source in (x, bench.source((4,), "float32", values=0)):
            bench.apply("L2_NORMALIZATION", [source], bench.like(source), "L2NormOptions")
        window = {"filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 2}
        bench.apply("L2_POOL_2D", [x], bench.like(x, (1, 3, 4, 3)), "Pool2DOptions", **window)

    check_operators(build, folds=False)


def test_running_sums():
    def build(bench):
        for dtype in ("int8", "float32"):
            x = bench.real((3, 9, 4), dtype)
            for axis, exclusive, reverse in ((1, 0, 0), (-1, 1, 0), (0, 0, 1), (1, 1, 1)):
                inputs, output = [x, bench.ints(axis)], bench.result(x.shape, dtype, 15)
                bench.apply(
                    "CUMSUM", inputs, output, "CumsumOptions", exclusive=exclusive, reverse=reverse
                )

    check_operators(build)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_resizing(dtype):
    def build(bench):
        x = bench.real((2, 5, 7, 3), dtype)
        for size, corners, centers in (
            ((10, 21), 0, 0), ((10, 14), 0, 1), ((13, 4), 0, 1),
            ((9, 10), 1, 0), ((1, 3), 1, 0), ((3, 11), 0, 0),
        ):  # fmt: skip
            for name, table in (("NEAREST_NEIGHBOR", "NearestNeighbor"), ("BILINEAR", "Bilinear")):
                fields = {"alignCorners": corners, "halfPixelCenters": centers}
                inputs, output = [x, bench.ints(size)], bench.like(x, (2, *size, 3))
                bench.apply(f"RESIZE_{name}", inputs, output, f"Resize{table}Options", **fields)

    check_operators(build, LITERT if dtype == "int16" else MICRO)


def test_whole_tensor_operators_that_only_litert_runs():
    def build(bench):
        x = bench.real((1, 3, 4, 9), "float32")
        for rows in (bench.real((2, 30), "float32"), bench.real((2, 30), "int8", span=(0, 9))):
            outputs = [bench.like(rows, (2, 5)), bench.tensor((2, 5), "int32")]
            bench.apply("TOPK_V2", [rows, bench.ints(5)], outputs)
        lengths = bench.source((3,), "int32", span=(0, 4))
        table = "ReverseSequenceOptions"
        bench.apply("REVERSE_SEQUENCE", [x, lengths], bench.like(x), table, seqDim=2, batchDim=1)
        picks = bench.source((1, 3, 4, 2), "int32", span=(0, 2))
        bench.apply("SCATTER_ND", [picks, x, bench.ints([3, 4, 9])], bench.like(x, (3, 4, 9)))
        bench.apply("CUMSUM", [picks, bench.ints(2)], bench.like(picks), "CumsumOptions")

    check_operators(build, LITERT, folds=False)


def test_local_response_normalization():
    """LiteRT's reference kernel leaves the last neighbour out, so its usual kernel judges."""
    bench = Bench()
    x = bench.real((1, 3, 4, 9), "float32")
    fields = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    table = "LocalResponseNormalizationOptions"
    output = bench.apply("LOCAL_RESPONSE_NORMALIZATION", [x], bench.like(x), table, **fields)
    interpreter = Interpreter(model_content=bench.write("reference").read_bytes())
    interpreter.allocate_tensors()
    interpreter.set_tensor(x.index, bench.samples[0][0])
    interpreter.invoke()
    usual = [[interpreter.get_tensor(output.index)]]
    bench.assert_equal(bench.run("computed")[0][:1], usual)
    bench.assert_equal(bench.expected(LITERT)[:1], usual)
