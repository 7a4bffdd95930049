"""Operators that make no sense, or that need a shape at run time, are refused with a reason."""

import re

from kit.checks import microdeploy
from kit.operator_bench import Bench

FROM_DATA = "a shape depends on the data"


def test_one_message_gives_each_reason():
    bench = Bench()
    x, ints = bench.real((2, 6), "int8"), bench.ints
    image, floats = bench.real((1, 3, 3, 2), "int8"), bench.real((2, 6), "float32")
    pair = bench.source((2,), "int32")
    cases = [
        ("MUL", [x, bench.real((5,), "int8")], "the shapes (2, 6) and (5,) do not broadcast"),
        ("ADD", [x, floats], "its tensors must have one type"),
        ("SUB", [x, bench.source((6,), "int8")], "has no scale"),
        ("LOGISTIC", [x], "its output must have the scale 1/256 and the zero point -128"),
        ("SIN", [x], "supported only for float32"),
        ("MEAN", [x, ints([2])], "the axis 2 is outside 2 dimensions"),
        ("TRANSPOSE", [x, ints([1, 1])], "[1, 1] is not an order of 2 axes"),
        ("GATHER", [x, ints([0, 2])], "it has an index that is out of range"),
        ("SLICE", [x, ints([1, 0]), ints([2, 6])], "it reaches outside (2, 6)"),
        ("SLICE", [x, pair, ints([-1, 6])], FROM_DATA),
        ("STRIDED_SLICE", [x, ints([0, 0]), pair, ints([1, 1])], FROM_DATA),
        ("STRIDED_SLICE", [x, ints([0]), ints([1]), ints([0])], "it has a stride of 0"),
        ("FILL", [pair, ints(1, "int8")], FROM_DATA),
        ("RESIZE_BILINEAR", [image, pair], FROM_DATA),
        ("CONCATENATION", [x, bench.real((2, 5), "int8")], "its inputs differ in shape"),
        ("PAD", [x, ints([[0, 0], [-1, 0]])], "input 1 holds a negative number"),
        ("MIRROR_PAD", [x, ints([[3, 0], [0, 0]])], "its padding is wider than its input"),
        ("RESHAPE", [x, ints([5, -1])], "(2, 6) cannot take the shape (5, 2)"),
        ("BATCH_MATMUL", [x, x], "(2, 6) and (2, 6) do not multiply"),
        ("TRANSPOSE_CONV", [ints([1, 3, 3, 4]), image, image], "do not match its channels"),
    ]
    for name, inputs, _ in cases:
        bench.apply(name, inputs, bench.like(x))
    message = microdeploy("compile", bench.write("bad"), "--cpu", "generic", status=2).stderr
    for index, (name, _, reason) in enumerate(cases):
        assert re.search(rf"#{index} {name} .*{re.escape(reason)}", message), message
