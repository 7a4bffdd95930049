"""Budgets that no plan can meet, which are found without a search."""

from collections.abc import Iterable, Sequence

from microdeploy.errors import CheckError
from microdeploy.floors import Floor, floor_above
from microdeploy.memory.choices import Offers
from microdeploy.options import CompileOptions, Pool
from microdeploy.program import Constant, Program


def ram_floor(
    program: Program, budget: int, state_bytes: int = 0, are_apart: bool = False
) -> Floor | None:
    inputs, outputs = (
        [(operand.storage, port.bytes) for port, operand in side if not port.row_shape]
        for side in (program.inputs, program.outputs)
    )
    return floor_above(budget, inputs, outputs, state_bytes, are_apart)


def check_pools(
    variants: Sequence[Program], pools: Sequence[Pool], options: CompileOptions
) -> None:
    sizes = [pool.size for pool in pools if pool.size is not None]
    if options.separate_io or not pools or len(sizes) < len(pools):
        return
    floors = [ram_floor(program, sum(sizes)) for program in variants]
    causes = [str(floors[0])] * all(floors)
    for role, side in (("input", variants[0].inputs), ("output", variants[0].outputs)):
        causes += [
            f"its {role} '{port.name}' alone needs {port.bytes:,} bytes of one pool"
            for port, _ in side
            if port.bytes > max(sizes) and not port.row_shape
        ]
    if causes:
        raise pools_error(options.name, causes[0], pools)


def pools_error(name: str, cause: str, pools: Sequence[Pool], more: str = "") -> CheckError:
    sizes = ", ".join(f"{pool.name} has {pool.size:,}" for pool in pools)
    return CheckError(
        f"{name} does not fit its pools: {cause}, and {sizes}.{more}",
        "A tensor cannot span two pools. Make a pool larger, or add one.",
    )


def weights_floor(program: Program, offers: Offers) -> int:
    """In bytes of flash. An array that some earlier layer might share counts for nothing."""
    seen = _contents([*program.constants, *program.initial_values])
    least = sum(map(len, seen))
    for kernels in offers.values():
        arrays = [_contents(kernel.constants) - seen for kernel in kernels]
        least += min(sum(map(len, own)) for own in arrays)
        seen = seen.union(*arrays)
    return least


def _contents(constants: Iterable[Constant]) -> set[bytes]:
    return {constant.data.tobytes() for constant in constants}
