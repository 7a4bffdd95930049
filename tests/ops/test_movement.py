"""Operators that move elements and change none."""

import numpy as np
import pytest

from kit.operator_bench import LITERT, Bench, check_operators

TYPES = pytest.mark.parametrize("dtype", ["int8", "float32"])


def another(bench, x, shape):
    return bench.source(shape, x.dtype, x.scale, x.zero_point)


def strided(bench, x, shape, begin, end, strides, **masks):
    bounds = [bench.ints(v) if isinstance(v, list) else v for v in (begin, end, strides)]
    bench.apply("STRIDED_SLICE", [x, *bounds], bench.like(x, shape), "StridedSliceOptions", **masks)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_slices_and_joins(dtype):
    def build(bench):
        x, ints, like = bench.real((4, 6, 5), dtype), bench.ints, bench.like
        bench.apply("SLICE", [x, ints([1, 0, 2]), ints([2, -1, 3])], like(x, (2, 6, 3)))
        strided(bench, x, (2, 3, 2), [1, -6, 0], [3, 99, -1], [1, 2, 3])
        strided(
            bench,
            x,
            (4, 3),
            [0, 4, -1],
            [0, 1, 0],
            [-1, -1, 1],
            beginMask=1,
            endMask=1,
            shrinkAxisMask=4,
        )
        strided(bench, x, (), [1, 2, 3], [2, 3, 4], [1, 1, 1], shrinkAxisMask=7)
        halves = [like(x, (4, 3, 5)) for _ in range(2)]
        bench.apply("SPLIT", [ints(-2), x], halves, "SplitOptions", numSplits=2)
        parts = [like(x, (4, 6, n)) for n in (1, 3, 1)]
        bench.apply("SPLIT_V", [x, ints([1, -1, 1]), ints(2)], parts, "SplitVOptions", numSplits=3)
        rows = [like(x, (6, 5)) for _ in range(4)]
        bench.apply("UNPACK", [x], rows, "UnpackOptions", num=4, axis=0)
        bench.apply("PACK", rows[::-2], like(x, (6, 2, 5)), "PackOptions", valuesCount=2, axis=1)
        for axis, shape, total in ((0, (1, 6, 5), (9, 6, 5)), (-1, (4, 6, 2), (4, 6, 12))):
            inputs = [x, another(bench, x, shape), x]
            bench.apply("CONCATENATION", inputs, like(x, total), "ConcatenationOptions", axis=axis)
        starts = bench.source((3,), "int32", span=(-3, 7))
        bench.apply("DYNAMIC_UPDATE_SLICE", [x, another(bench, x, (2, 6, 3)), starts], like(x))
        bench.apply("REVERSE_V2", [x, ints([1, 2])], like(x))
        margins = ints([[0, 1], [2, 0], [1, 3]])
        bench.apply("PAD", [x, margins], like(x, (5, 8, 9)))
        bench.apply("PADV2", [x, margins, another(bench, x, (1,))], like(x, (5, 8, 9)))

    check_operators(build)


@TYPES
def test_rearrangements(dtype):
    def build(bench):
        x, ints, like = bench.real((2, 4, 6, 8), dtype), bench.ints, bench.like
        bench.apply("TRANSPOSE", [x, ints([2, 0, 3, 1])], like(x, (6, 2, 8, 4)))
        margins = ints([[0, 0], [3, 1], [0, 2], [1, 0]])
        for mode in (0, 1):
            bench.apply(
                "MIRROR_PAD", [x, margins], like(x, (2, 8, 8, 9)), "MirrorPadOptions", mode=mode
            )
        bench.apply(
            "DEPTH_TO_SPACE", [x], like(x, (2, 8, 12, 2)), "DepthToSpaceOptions", blockSize=2
        )
        bench.apply(
            "SPACE_TO_DEPTH", [x], like(x, (2, 2, 3, 32)), "SpaceToDepthOptions", blockSize=2
        )
        blocks = like(x, (12, 2, 2, 8))
        bench.apply("SPACE_TO_BATCH_ND", [x, ints([2, 3]), ints([[0, 0], [0, 0]])], blocks)
        crops = ints([[1, 0], [2, 1]])
        bench.apply("BATCH_TO_SPACE_ND", [blocks, ints([3, 2]), crops], like(x, (2, 5, 1, 8)))
        y = bench.real((3, 1, 4, 1), dtype)
        bench.apply("TRANSPOSE", [y, ints([1, 0, 3, 2])], like(y, (1, 3, 1, 4)))
        bench.apply("SQUEEZE", [y], like(y, (3, 4)), "SqueezeOptions")
        bench.apply("SQUEEZE", [y], like(y, (3, 1, 4)), "SqueezeOptions", squeezeDims=[-1])
        bench.apply("EXPAND_DIMS", [y, ints(-2)], like(y, (3, 1, 4, 1, 1)))
        bench.apply("RESHAPE", [y, ints([2, -1])], like(y, (2, 6)))
        bench.apply("BROADCAST_TO", [y, ints([2, 3, 2, 4, 3])], like(y, (2, 3, 2, 4, 3)))
        bench.apply("FILL", [ints([2, 3]), another(bench, y, ())], like(y, (2, 3)))
        bench.apply("ZEROS_LIKE", [y], like(y))
        bench.apply("SHAPE", [y], bench.tensor((4,), "int32"), "ShapeOptions", outType=2)
        shapes = [bench.source((len(v),), "int32", values=v) for v in ([4, 1], [2, 1, 5])]
        bench.apply("BROADCAST_ARGS", shapes, bench.tensor((3,), "int32"))

    check_operators(build)


@TYPES
def test_gathering(dtype):
    def build(bench):
        x, like = bench.real((3, 5, 4), dtype), bench.like
        picks = bench.source((3, 2), "int32", span=(0, 2))
        for axis, batch, shape in ((0, 0, (3, 2, 5, 4)), (-1, 0, (3, 5, 3, 2)), (2, 1, (3, 5, 2))):
            bench.apply(
                "GATHER", [x, picks], like(x, shape), "GatherOptions", axis=axis, batchDims=batch
            )
        for pick in (bench.ints(3), bench.source((), "int32", span=(0, 4))):
            bench.apply("GATHER", [x, pick], like(x, (3, 4)), "GatherOptions", axis=1)
        bench.apply("GATHER_ND", [x, picks], like(x, (3, 4)))
        rows = bench.source((7,), "int32", span=(0, 2))
        bench.apply("EMBEDDING_LOOKUP", [rows, x], like(x, (7, 5, 4)))
        table = bench.constant(np.arange(-6, 6, dtype=np.int8).reshape(3, 4), 0.3)
        bench.apply("EMBEDDING_LOOKUP", [rows, table], bench.tensor((7, 4), "float32"))

    check_operators(build)


def test_movements_that_only_litert_gets_right():
    def build(bench):
        x, ints, like = bench.real((2, 7, 3), "int8"), bench.ints, bench.like
        bench.apply("TILE", [x, ints([2, 1, 3])], like(x, (4, 7, 9)))
        blocks = like(x, (6, 4, 3))
        bench.apply("SPACE_TO_BATCH_ND", [x, ints([3]), ints([[2, 3]])], blocks)
        bench.apply("BATCH_TO_SPACE_ND", [blocks, ints([3]), ints([[1, 0]])], like(x, (2, 11, 3)))
        strided(
            bench, x, (2, 7, 1, 2), [0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsisMask=1, newAxisMask=2
        )
        strided(bench, x, (1, 3, 2), [1, 2, 0], [1, 3, 2], [1, 1, 1], offset=True)
        begin, end = (bench.source((3,), "int32", values=v) for v in ([0, -3, 0], [0, -2, 0]))
        strided(bench, x, (2, 3), begin, end, [1, 1, 1], beginMask=5, endMask=5, shrinkAxisMask=2)
        start = bench.source((3,), "int64", span=(0, 1))
        bench.apply("SLICE", [x, start, ints([1, 4, 2], "int64")], like(x, (1, 4, 2)))
        picks = bench.source((5,), "int64", span=(0, 6))
        bench.apply("GATHER", [x, picks], like(x, (2, 5, 3)), "GatherOptions", axis=1)
        values = [another(bench, x, ()) for _ in range(2)]
        bench.apply("ONE_HOT", [picks, ints(4), *values], like(x, (5, 4)), "OneHotOptions", axis=-1)
        bench.apply("RANK", [x], bench.tensor((), "int32"))
        for kind, bounds in (("int32", (9, -2, -3)), ("float32", (0.5, 2.2, 0.5))):
            bench.apply("RANGE", [ints(v, kind) for v in bounds], bench.tensor((4,), kind))

    check_operators(build, LITERT)


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_indices_out_of_range_read_the_nearest_element(index_type):
    bench, limits = Bench(), np.iinfo(index_type)
    x = bench.source((3, 2), "int32", values=[[1, 2], [3, 4], [5, 6]])
    wild = bench.source((4,), index_type, values=[limits.min, -1, 3, limits.max])
    pairs = bench.source((2,), index_type, values=[limits.max, limits.min])
    bench.apply("GATHER", [x, wild], bench.like(x, (4, 2)))
    bench.apply("GATHER_ND", [x, pairs], bench.like(x, ()))
    bench.apply("SLICE", [x, pairs, bench.ints([2, 1])], bench.like(x, (2, 1)))
    bench.apply("DYNAMIC_UPDATE_SLICE", [x, bench.ints([[9]]), pairs], bench.like(x))
    results = [result.tolist() for result in bench.run("wild")[0][0]]
    assert results == [[[1, 2], [1, 2], [5, 6], [5, 6]], 5, [[3], [5]], [[1, 2], [3, 4], [9, 6]]]
