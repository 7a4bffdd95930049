"""How large a model may be. Each limit is checked before the work that it bounds."""

import math
from collections.abc import Sequence

from microdeploy.errors import InputError
from microdeploy.sizes import format_size

FILE_BYTES = 256 * 2**20
OPERATORS = 20_000
TENSOR_BYTES = 64 * 2**20
TENSOR_AXES = 16
SUBGRAPH_DEPTH = 16
# The generated C indexes with int32_t.
MEMORY_BYTES = 2**30

_SEE = "No microcontroller holds such a model. If yours is smaller, the file is damaged."


class LimitError(InputError):
    def __init__(self, finding: str, limit: str) -> None:
        super().__init__(f"{finding}; the limit is {limit}.", _SEE)


class TensorLimitError(LimitError):
    """A frontend reports this with the operator that asks for the tensor."""


def check_file_bytes(what: str, size: int) -> None:
    if size > FILE_BYTES:
        raise LimitError(f"{what} has {size:,} bytes", format_size(FILE_BYTES))


def check_operator_count(count: int) -> None:
    if count > OPERATORS:
        finding = f"it has at least {count:,} operators, with every call written out"
        raise LimitError(finding, f"{OPERATORS:,}")


def check_subgraph_depth(depth: int) -> None:
    if depth > SUBGRAPH_DEPTH:
        raise LimitError(f"its subgraphs nest at least {depth} deep", str(SUBGRAPH_DEPTH))


def check_tensor(what: str, shape: Sequence[int], element_bytes: int = 1) -> None:
    """An open or empty axis counts as one element, so that it cannot hide a huge one."""
    if len(shape) > TENSOR_AXES:
        raise TensorLimitError(f"{what} has {len(shape):,} dimensions", str(TENSOR_AXES))
    size = math.prod(max(int(extent), 1) for extent in shape) * element_bytes
    if size > TENSOR_BYTES:
        finding = f"{what} has the shape {list(map(int, shape))} and takes at least {size:,} bytes"
        raise TensorLimitError(finding, f"{format_size(TENSOR_BYTES)} for one tensor")


def check_memory_bytes(what: str, size: int) -> None:
    if size > MEMORY_BYTES:
        raise LimitError(f"{what} take {size:,} bytes", format_size(MEMORY_BYTES))
