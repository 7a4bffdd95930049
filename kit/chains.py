"""Random operators that TVM lowers, for a `Bench`."""

import math

import numpy as np


class Chain:
    """Each step adds one operator after `x`, and returns its output."""

    def __init__(self, bench):
        self.bench, self.random = bench, bench.random

    def add(self, name, inputs, shape, table=None, *, rescales=False, **fields):
        bench, x = self.bench, inputs[0]
        output = bench.result(shape, x.dtype) if rescales else bench.like(x, shape)
        return bench.apply(name, inputs, output, table, compared=False, **fields)

    def axis(self, x):
        return int(self.random.integers(len(x.shape)))

    def transpose(self, x):
        order = self.random.permutation(len(x.shape))
        return self.add("TRANSPOSE", [x, self.bench.ints(order)], np.take(x.shape, order))

    def reshape(self, x):
        shape = self.random.permutation([*x.shape[:-2], math.prod(x.shape[-2:]), 1])
        return self.add("RESHAPE", [x, self.bench.ints(shape)], shape)

    def slice(self, x):
        begin = self.random.integers(0, np.add(x.shape, 1) // 2)
        steps = self.random.choice([1, 1, 1, 2, -1], len(x.shape))
        begin, end = np.where(steps < 0, -1, begin), np.where(steps < 0, -(2**20), 2**20)
        shape = np.zeros(x.shape)[tuple(map(slice, begin, end, steps))].shape
        bounds = map(self.bench.ints, (begin, end, steps))
        return self.add("STRIDED_SLICE", [x, *bounds], shape, "StridedSliceOptions")

    def pad(self, x):
        margins = self.random.integers(0, 2, (len(x.shape), 2))
        return self.add("PAD", [x, self.bench.ints(margins)], x.shape + margins.sum(1))

    def join(self, x):
        axis, other = self.axis(x), self.add("RELU", [x], x.shape)
        shape = np.concatenate([np.zeros(x.shape)] * 2, axis).shape
        return self.add("CONCATENATION", [other, x], shape, "ConcatenationOptions", axis=axis)

    def gather(self, x):
        axis = self.axis(x)
        picks = self.bench.source((3,), "int32", span=(0, x.shape[axis] - 1))
        shape = np.zeros(x.shape).take([0] * 3, axis).shape
        return self.add("GATHER", [x, picks], shape, "GatherOptions", axis=axis)

    def reduced(self, x):
        axis, name = self.axis(x), self.random.choice(["MEAN", "REDUCE_MAX"])
        inputs, shape = (
            [x, self.bench.ints([axis])],
            np.zeros(x.shape).sum(axis, keepdims=True).shape,
        )
        return self.add(str(name), inputs, shape, "ReducerOptions", keepDims=True)

    def scale(self, x):
        return self.add("MUL", [x, self.reduced(x)], x.shape, "MulOptions", rescales=True)

    def center(self, x):
        return self.add("SUB", [x, self.reduced(x)], x.shape, "SubOptions", rescales=True)

    def activate(self, x):
        return self.add("LEAKY_RELU", [x], x.shape, "LeakyReluOptions", rescales=True, alpha=0.5)

    def grow(self, x, length):
        steps = [
            self.transpose,
            self.reshape,
            self.slice,
            self.gather,
            self.scale,
            self.center,
            self.activate,
        ]
        for _ in range(length):
            choices = steps + [self.pad, self.join] * 2 * (math.prod(x.shape) < 500)
            x = choices[self.random.integers(len(choices))](x)
        return x
