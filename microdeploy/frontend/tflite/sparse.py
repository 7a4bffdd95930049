"""Expands the tensors that a converter stores in compressed rows, as it does for pruned models."""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from microdeploy.program import Shape

_INDEX_VECTORS = {
    schema.SparseIndexVector.Int32Vector: schema.Int32Vector,
    schema.SparseIndexVector.Uint16Vector: schema.Uint16Vector,
    schema.SparseIndexVector.Uint8Vector: schema.Uint8Vector,
}


def expanded(values: np.ndarray, shape: Shape, sparsity: Any) -> np.ndarray:
    """Raises ValueError or IndexError if `sparsity` does not place `values` inside `shape`."""
    order = _numbers(sparsity, "TraversalOrder")
    if sorted(order[: len(shape)]) != list(range(len(shape))):
        raise ValueError("the traversal order leaves out an axis")
    levels = [sparsity.DimMetadata(level) for level in range(len(order))]
    # Each level after the tensor's own axes is the inside of a block along one of them.
    axes = np.append(np.arange(len(shape)), _numbers(sparsity, "BlockMap"))[order]
    index = np.zeros((len(shape), 1), np.int64)
    for level, axis in zip(levels, axes, strict=True):
        counts, positions = _children(level, index.shape[1], math.prod(shape))
        index = np.repeat(index, counts, axis=1)
        index[axis] = index[axis] * level.DenseSize() + positions
    result = np.zeros(shape, values.dtype)
    result.flat[np.ravel_multi_index(tuple(index), shape)] = values.reshape(index.shape[1])
    return result


def _children(level: Any, parents: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """How many entries a level has under each of the level above, and their positions."""
    if level.Format() == schema.DimensionType.DENSE:
        if not 0 < parents * level.DenseSize() <= limit:
            raise ValueError("a level is larger than the tensor")
        return np.full(parents, level.DenseSize()), np.tile(np.arange(level.DenseSize()), parents)
    counts, positions = np.diff(_indices(level, "ArraySegments")), _indices(level, "ArrayIndices")
    if len(counts) != parents or counts.sum() != len(positions):
        raise ValueError("the segments do not match the indices")
    return counts, positions


def _indices(level: Any, name: str) -> np.ndarray:
    table, kind = getattr(level, name)(), _INDEX_VECTORS.get(getattr(level, f"{name}Type")())
    if table is None or kind is None:
        raise ValueError("a compressed level has no indices")
    vector = kind()
    vector.Init(table.Bytes, table.Pos)
    return _numbers(vector, "Values")


def _numbers(table: Any, name: str) -> np.ndarray:
    is_absent = getattr(table, f"{name}IsNone")()
    return np.array([] if is_absent else getattr(table, f"{name}AsNumpy")(), np.int64)
