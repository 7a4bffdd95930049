"""Two inputs, element by element. The output's leading axes may repeat either."""

import math

from microdeploy.kernels.drivers.skeleton import Skeleton
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.ops.add import Add
from microdeploy.program import Candidate, RowWindow, Shape

# Below this, a call for each repeat of an input costs more than a loop in C.
_SHORTEST_CALL = 4


def is_in_step(add: Add) -> bool:
    shapes, whole = (add.input_shape, add.second_shape), add.output_shape
    is_whole = max(map(math.prod, shapes)) == math.prod(whole) > 0
    # A scalar is left to TVM, which fuses it with its neighbours.
    is_scalar = _period(add) == 1 < math.prod(whole)
    return is_whole and not is_scalar and all(_is_repeated(shape, whole) for shape in shapes)


def is_worth_a_routine(add: Add) -> bool:
    is_long = _period(add) >= min(math.prod(add.output_shape), _SHORTEST_CALL)
    return is_in_step(add) and is_long and add.step.shrinks_int8


def _is_repeated(shape: Shape, whole: Shape) -> bool:
    first = next((axis for axis, extent in enumerate(shape) if extent > 1), len(shape))
    return shape[first:] == whole[len(whole) - len(shape) + first :]


def _period(add: Add) -> int:
    return min(math.prod(add.input_shape), math.prod(add.second_shape))


def elementwise(add: Add, micro: Microkernel) -> Candidate:
    """The tile is an element. The hook is `run`, for `count` of them."""
    shapes, whole, period = (add.input_shape, add.second_shape), add.output_shape, _period(add)
    size = math.prod(whole)
    repeats = [math.prod(shape) < size for shape in shapes]
    has_rows = len(whole) > 2 and whole[0] == 1 and shapes.count(whole) == repeats.count(False)
    skeleton = Skeleton(
        "elementwise",
        values={"repeats": repeats, "has_rows": has_rows},
        numbers={"length": size // whole[1] if has_rows else size, "period": period},
        cycles=(size // period - 1) * micro.call_cycles / 2,
    )
    windows = tuple(None if is_repeated else RowWindow() for is_repeated in repeats)
    leads = tuple(None if is_repeated else 0 for is_repeated in repeats)
    return skeleton.candidate(add, micro, size, windows=windows if has_rows else (), leads=leads)
