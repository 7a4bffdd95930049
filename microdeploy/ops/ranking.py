"""The largest elements of each row."""

from typing import Any

from tvm import te

from microdeploy.ops.elements import Element, both, cast, either, equal, where


def top_positions(data: Any, count: int) -> Any:
    """In TE, the positions of the `count` largest, from the largest down. Ties keep their order.

    Every pair of a row is compared, which needs no memory beyond one rank for each element.
    """
    j, k = (te.reduce_axis((0, int(data.shape[-1])), name) for name in "jk")

    def rank(*index: Any) -> Element:
        own, other = data(*index), data(*index[:-1], j)
        is_before = either(other > own, both(equal(other, own), j.var < index[-1]))
        return te.sum(cast(is_before, "int32"), j)

    ranks = te.compute(data.shape, rank, "rank")

    def position(*index: Any) -> Element:
        return te.max(where(equal(ranks(*index[:-1], k), index[-1]), cast(k.var, "int32"), 0), k)

    return te.compute((*data.shape[:-1], count), position, "position")
