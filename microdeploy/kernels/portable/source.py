"""Turns the templates of `templates/kernels/portable` into kernels."""

import re
import textwrap
from dataclasses import replace
from typing import Any

import numpy as np

from microdeploy.cpus import Cpu
from microdeploy.kernels.legacy import Kernel, Support
from microdeploy.kernels.portable.cores import core_of
from microdeploy.literals import c_literal
from microdeploy.ops.layer import SlidingLayer
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, Constant
from microdeploy.resources import render

# What zero channels may add to a layer's weights so that its last block is whole.
MAX_PADDING_BYTES = 1024


def template(name: str, /, **values: Any) -> str:
    return render(f"kernels/portable/{name}.j2", **values)


def assembly(routine: str, variant: str, parameters: str, cpu: Cpu, **values: Any) -> Support:
    """A routine that returns the address of the first weight that it has not read."""
    symbol = f"md_{routine}_{variant}"
    text = template(f"{routine}_{core_of(cpu).isa}.S", cpu=cpu, **values)
    return Support(symbol, text, "asm", f"const int8_t *{symbol}({parameters});")


def assembly_features(cpu: Cpu) -> frozenset[str]:
    return cpu.features & {"thumb2"}


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def with_numbers(
    kernel: Kernel, literal: dict[str, int], stored: dict[str, int], options: CompileOptions
) -> Kernel:
    """Declare the numbers that the body names.

    Stored numbers come from a constant, so that layers which differ only in them share a function.
    For the least flash, all are stored.
    """
    if options.optimize == "flash":
        literal, stored = {}, literal | stored
    words = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", kernel.body, flags=re.DOTALL)))
    stored = {name: value for name, value in stored.items() if name in words}
    terms = [f"{name}={c_literal(n, 'int32')}" for name, n in literal.items() if name in words]
    terms += [f"{name}=numbers[{index}]" for index, name in enumerate(stored)]
    if not terms:
        return kernel
    lines = textwrap.wrap(f"const int32_t {', '.join(terms)};", 76, subsequent_indent="    ")
    table = [Constant("numbers", np.array(list(stored.values()), np.int32))] if stored else []
    return replace(
        kernel,
        body="\n".join([*(line.replace("=", " = ") for line in lines), kernel.body]),
        constants=(*kernel.constants, *table),
    )


def geometry(layer: SlidingLayer) -> dict[str, int]:
    """The names by which templates know a layer's shape."""
    _, height, width, depth = layer.input_shape
    _, _, columns, channels = layer.output_shape
    numbers = {"height": height, "width": width, "depth": depth}
    numbers |= {"columns": columns, "channels": channels}
    for name in ("taps", "stride", "dilation", "padding"):
        numbers[f"{name}_y"], numbers[f"{name}_x"] = getattr(layer, name)[:2]
    return numbers


def as_rows(kernel: Kernel, layer: SlidingLayer, lead: int) -> Kernel:
    """`kernel` computes rows of one image. A batch has no rows, so it loops over its images."""
    batch, rows = layer.output_shape[:2]
    if batch == 1:
        return replace(kernel, window=layer.row_window, leads=(lead,))
    body = template("batch.c", layer=layer, rows=rows, body=kernel.body, type=C_TYPES[layer.dtype])
    return replace(kernel, body=body)
