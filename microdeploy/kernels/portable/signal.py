"""The signal layers that are loops with a memory, which TE cannot express."""

import math

import numpy as np

from microdeploy.cpus import Cpu
from microdeploy.kernels.portable.cores import core_of
from microdeploy.ops.signal import FilterBank, Headroom, OverlapAdd
from microdeploy.program import C_TYPES, Candidate, Constant, Scope

_WEIGHTS_LAYOUT = "for each bin of each band, its weights in the channels below and above"


def headroom(layer: Headroom, cpu: Cpu) -> list[Candidate]:
    (count,), core = layer.input_shape, core_of(cpu)

    def render(scope: Scope) -> str:
        return scope.render("kernels/portable/headroom.c.j2", count=count)

    cycles = round(count * (core.load + 3 + core.loop))
    return [Candidate("headroom", render, cycles=cycles, code_bytes={None: 120})]


def filter_bank(layer: FilterBank, cpu: Cpu) -> list[Candidate]:
    core, is_positive = core_of(cpu), layer.weights.min() >= 0
    bands = np.split(layer.weights, np.cumsum(layer.bands[:-1, 1], dtype=int))
    largest = max(int(band.sum(axis=0).max()) for band in bands)
    # There, a 64-bit product is a call.
    by_halves = core.isa == "armv6m" and is_positive and largest <= 2**16
    weights = layer.weights.astype(np.uint16) if is_positive else layer.weights
    constants = Constant("bands", layer.bands), Constant("weights", weights, _WEIGHTS_LAYOUT)

    def render(scope: Scope) -> str:
        for constant in constants:
            scope.constant(constant)
        template = "kernels/portable/filter_bank.c.j2"
        return scope.render(template, bands=len(layer.bands), by_halves=by_halves)

    each_bin = 3 * core.load + (4 if core.isa != "thumb2" else 1) * core.multiply_add + core.loop
    kernel = Candidate(
        "filter_bank",
        render,
        cycles=round(layer.macs / 2 * each_bin + 20 * len(layer.bands)),
        constant_bytes=sum(constant.data.nbytes for constant in constants),
        constants=constants,
        code_bytes={None: 140},
        macs=layer.macs,
    )
    return [kernel]


def overlap_add(layer: OverlapAdd, cpu: Cpu) -> list[Candidate]:
    core, is_float = core_of(cpu), layer.dtype == "float32"

    def render(scope: Scope) -> str:
        template = "kernels/portable/overlap_add.c.j2"
        return scope.render(template, layer=layer, type=C_TYPES[layer.dtype])

    each = 3 * core.load + core.loop + (core.float_multiply_add(cpu) / 2 if is_float else 3)
    cycles = round(math.prod(layer.input_shape) * each)
    return [
        Candidate("overlap_add", render, cycles=cycles, code_bytes={None: 140}, uses_float=is_float)
    ]
