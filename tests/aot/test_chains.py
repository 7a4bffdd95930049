"""Random chains of operators, which fuse with each other and share memory."""

import numpy as np
import pytest

from kit.chains import Chain
from kit.operator_bench import check_operators


def check_chains(seed, dtype, count=4):
    def build(bench):
        bench.random = np.random.default_rng(seed)
        for _ in range(count):
            x = bench.real(tuple(map(int, bench.random.integers(1, 6, 4))), dtype)
            bench.compare(Chain(bench).grow(x, 6), "the end of a chain")

    check_operators(build, folds=False)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_chains(dtype):
    check_chains(0, dtype)
