"""Arithmetic, comparisons and conversions."""

import numpy as np
import pytest

from kit.operator_bench import LITERT, Bench, check_operators

BROADCASTS = [((2, 9, 4, 7), (2, 9, 4, 7)), ((2, 1, 5, 6), (7, 1, 6)), ((9000,), ())]


def pair(bench, dtype, shapes, **second):
    inputs = [bench.real(shapes[0], dtype), bench.real(shapes[1], dtype, **second)]
    return inputs, np.broadcast_shapes(*shapes)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float32"])
def test_arithmetic_broadcasts(dtype):
    def build(bench):
        activations = ["NONE"] * 3 if dtype == "int32" else ["NONE", "RELU", "RELU_N1_TO_1"]
        for shapes, activation in zip(BROADCASTS, activations, strict=True):
            inputs, shape = pair(bench, dtype, shapes)
            for name in ("Add", "Sub", "Mul"):
                output = bench.result(shape, dtype, 8)
                bench.apply(name.upper(), inputs, output, f"{name}Options", activation=activation)
            bench.apply("SQUARED_DIFFERENCE", inputs, bench.result(shape, dtype, 40))
        for name in ("MAXIMUM", "MINIMUM"):
            x = bench.real((5, 1, 3), dtype)
            y = bench.source((4, 3), dtype, x.scale, x.zero_point)
            bench.apply(name, [x, y], bench.like(x, (5, 4, 3)))

    check_operators(build)


def test_division():
    def build(bench):
        for shapes in BROADCASTS:
            for dtype, span in (("float32", (0.1, 3)), ("int32", (-9, -1)), ("int32", (1, 9))):
                inputs, shape = pair(bench, dtype, shapes, span=span)
                bench.apply("DIV", inputs, bench.result(shape, dtype), "DivOptions")
        x = bench.source((256, 1), "int8", 0.05, 3, values=np.arange(-128, 128)[:, None])
        y = bench.source((100,), "int8", 0.02, -7, values=np.r_[-57:-7, -6:44])
        bench.apply("DIV", [x, y], bench.tensor((256, 100), "int8", 0.07, 9), "DivOptions")
        # 1 / 0.1 rounds up to 10 in float32, and its floor is 9.
        x = bench.source((6, 1), "float32", values=np.c_[[1, -1, 0, 7.3, -5.5, 6]])
        y = bench.source((5,), "float32", values=[0.1, -0.1, 2, -3, 0.7])
        for name in ("FLOOR_DIV", "FLOOR_MOD"):
            bench.apply(name, [x, y], bench.result((6, 5), "float32"))

    check_operators(build)


def test_integer_division_never_traps():
    bench = Bench()
    x = bench.source((3,), "int32", values=[5, -(2**31), 0])
    y = bench.source((3,), "int32", values=[0, -1, 0])
    for name in ("DIV", "FLOOR_DIV"):
        bench.apply(name, [x, y], bench.like(x))
    for result in bench.run("division")[0][0]:
        assert result.tolist() == [0, -(2**31), 0]


def test_sums_of_many_and_prelu():
    def build(bench):
        for dtype in ("int8", "float32"):
            x = bench.real((4, 50), dtype)
            others = [bench.source(x.shape, dtype, x.scale, x.zero_point) for _ in range(2)]
            bench.apply("ADD_N", [x, *others], bench.result(x.shape, dtype, 9))
        for dtype, slopes in (("int8", "int8"), ("int16", "int8"), ("float32", "float32")):
            inputs = [bench.real((1, 6, 7, 5), dtype), bench.real((1, 1, 5), slopes, 1)]
            bench.apply("PRELU", inputs, bench.result((1, 6, 7, 5), dtype))

    check_operators(build)


def test_arithmetic_that_only_litert_runs():
    def build(bench):
        for span in ((-9, -1), (1, 9)):
            inputs, shape = pair(bench, "int32", BROADCASTS[1], span=span)
            for name in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "RIGHT_SHIFT"):
                bench.apply(name, inputs, bench.result(shape, "int32"))
        inputs, shape = pair(bench, "int64", BROADCASTS[1])
        for name in ("Add", "Sub", "Mul"):
            bench.apply(name.upper(), inputs, bench.result(shape, "int64"), f"{name}Options")
        inputs, shape = pair(bench, "float32", BROADCASTS[0])
        bench.apply("ATAN2", inputs, bench.result(shape, "float32"))
        for dtype, span in (("float32", (0.1, 4)), ("int32", (0, 7))):
            x, y = bench.source((6, 5), dtype, span=span), bench.source((5,), dtype, span=span)
            bench.apply("POW", [x, y], bench.like(x))
            bench.apply("POW", [bench.real((6, 5), dtype), bench.ints(3, dtype)], bench.like(x))

    check_operators(build, LITERT)


def test_comparisons_and_selection():
    def build(bench):
        for dtype in ("int8", "int32", "int64", "float32"):
            x = bench.real((9, 1), dtype, values=np.c_[-4:5])
            y = bench.real((40,), dtype, values=np.r_[-20:20])
            for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
                bench.apply(name, [x, y], bench.result((9, 40), "bool"))
        inputs, shape = pair(bench, "bool", BROADCASTS[1])
        for name in ("EQUAL", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_OR"):
            bench.apply(name, inputs, bench.result(shape, "bool"))
        bench.apply("LOGICAL_NOT", inputs[:1], bench.like(inputs[0]))
        for dtype in ("int8", "int16", "float32"):
            x = bench.real((7, 5, 1), dtype)
            y = bench.source((), dtype, x.scale, x.zero_point)
            bench.apply("SELECT_V2", [inputs[1], x, y], bench.like(x, (7, 5, 6)))

    check_operators(build)


def test_select_takes_a_vector_along_the_first_axis():
    def build(bench):
        x, y = bench.real((6, 6), "float32"), bench.real((6, 6), "float32")
        for shape in ((6,), (6, 6), ()):
            bench.apply("SELECT", [bench.source(shape, "bool"), x, y], bench.like(x))
        bench.apply("CAST", [bench.source((9,), "int64", span=(-1, 1))], bench.result((9,), "bool"))

    check_operators(build, LITERT)


def test_conversions():
    def build(bench):
        ties = bench.source((600,), "float32", values=np.arange(-300, 300) / 8)
        sources = {
            "int8": bench.sweep("int8", 0.1, -9),
            "uint8": bench.sweep("uint8", 0.1, 119),
            "int16": bench.source((500,), "int16", 0.0007),
            "int32": bench.source((500,), "int32", 0.03),
            "float32": ties,
        }
        targets = {
            "int8": [
                ("int8", 0.07, 4),
                ("uint8", 0.1, 119),
                ("int16", 0.001, 0),
                ("int32", 0.003, 0),
            ],
            "uint8": [("int8", 0.1, -9), ("int8", 0.13, 0)],
            "int16": [("int8", 0.2, -3), ("int16", 0.0005, 0), ("int32", 0.0001, 0)],
            "int32": [("int8", 0.2, 5), ("int16", 0.0008, 0)],
            "float32": [("int8", 0.25, 3), ("int8", 0.31, -128), ("int16", 0.001, 0)],
        }
        for dtype, x in sources.items():
            for target in targets[dtype]:
                bench.apply("QUANTIZE", [x], bench.tensor(x.shape, *target))
            if dtype in ("int8", "uint8", "int16"):
                bench.apply("DEQUANTIZE", [x], bench.tensor(x.shape, "float32"))
        for dtype in ("bool", "int8", "int16", "int32", "float32"):
            x = bench.source((20,), dtype, span=(-100, 100))
            for target in ("int8", "int16", "int32", "float32"):
                bench.apply("CAST", [x], bench.tensor(x.shape, target))

    check_operators(build)


def test_conversions_that_only_litert_runs():
    def build(bench):
        x, scales = bench.real((2, 3, 20), "float32"), [0.02, 0.05, 0.011]
        channels = bench.apply("QUANTIZE", [x], bench.tensor(x.shape, "int8", scales, 2, axis=1))
        bench.apply("DEQUANTIZE", [channels], bench.like(x))
        bench.apply("QUANTIZE", [x], bench.tensor(x.shape, "uint8", 0.03, 120))
        bench.apply("DEQUANTIZE", [bench.ints([0.1, -7], "float16")], bench.like(x, (2,)))

    check_operators(build, LITERT)


def test_scales_combine_in_float64():
    """For these scales, a product or quotient in float32 would move a few results by a step."""

    def build(bench):
        steps = np.arange(-128, 128)
        rows = np.c_[steps, np.ones(256)]
        weights = np.int8(np.c_[np.full(256, 127), np.maximum(steps, -127)])
        x, output = (
            bench.source((256, 2), "int8", 0.031765, values=rows),
            ((256, 256), "int8", 0.033621),
        )
        inputs = [x, bench.constant(weights, 0.024515)]
        bench.apply("FULLY_CONNECTED", inputs, bench.tensor(*output), "FullyConnectedOptions")
        bench.apply("BATCH_MATMUL", inputs, bench.tensor(*output), "BatchMatMulOptions", adjY=True)
        x = bench.source((256, 1), "int8", 0.03983, values=steps[:, None])
        y = bench.source((127,), "int8", 0.029259, values=steps[-127:])
        bench.apply("DIV", [x, y], bench.tensor((256, 127), "int8", 0.021684), "DivOptions")
        x = bench.sweep("int8", 0.029874, -128)
        bench.apply("RSQRT", [x], bench.tensor(x.shape, "int8", 0.027291, -128))
        x = bench.sweep("int8", 0.038473)
        # The exception: a table is sampled in float32.
        bench.apply("ELU", [x], bench.tensor(x.shape, "int8", 0.035064))

    check_operators(build, folds=False)


@pytest.mark.parametrize("board", ["host", "qemu_x86"])
def test_quantize_divides_in_float32(board):
    """Beside a tie, a reciprocal or a wider quotient would round the other way."""

    def build(bench):
        ties = np.float32(np.arange(-100, 100) + 0.5) * np.float32(0.0371)
        values = np.stack([np.nextafter(ties, -99), ties, np.nextafter(ties, 99)])
        x = bench.source(ties.shape, "float32", values=values)
        bench.apply("QUANTIZE", [x], bench.tensor(x.shape, "int8", 0.0371, 3))

    check_operators(build, board=board, folds=board == "host")
