"""Holds row kernels to what they promise the planner: any range of rows, at the stated lead."""

import math
from dataclasses import replace

import numpy as np

from microdeploy import kernels
from microdeploy.memory.plan import align_up
from microdeploy.program import C_TYPES, parameter_names

_GUARD = 32

# Runs a kernel on 1, 2, 3, 1... rows at a time, with its output exactly its lead below a copy of
# its input. Any byte that changes outside those rows, or after the scratch, spoils the result.
_IN_PIECES = """
uint8_t *const area = (uint8_t *)scratch + {scratch} + {guard}, *const before = area + {area};
{type} *const results = (void *)(area + {guard});
{type} *const copied = (void *)(area + {guard} + {lead});
const {type} *const starts[] = {{copied{others}}};
int spoilt = 0;
memset(scratch, 0x5a, {scratch} + {guard} + {area});
memcpy(copied, {input}, {inputs} * sizeof *copied);
for (int32_t done = 0, size = 1; done < {height}; done += size, size = size % 3 + 1) {{
    const int32_t first_row = done, row_count = md_min_i32(size, {height} - done);
    const int32_t skipped = md_max_i32(done * {stride} - {padding}, 0) * {input_row};
    const uint8_t *const piece = (uint8_t *)(results + done * {output_row});
    memcpy(before, area, {area});
    {{
        {pointers}
        {type} *output = results + done * {output_row};
{body}
    }}
    memcpy(before + (piece - area), piece, (size_t)row_count * {output_row} * sizeof *results);
    spoilt |= memcmp(before, area, {area}) | memcmp(area - {guard}, area, {guard});
}}
memcpy(output, results, {outputs} * sizeof *results);
memset(output, 0x55, spoilt ? {outputs} * sizeof *results : 0);
"""


def run_in_pieces(monkeypatch, *families):
    """From here on, only the kernels of these modules serve, and each runs in pieces."""
    generators = [_in_pieces(generator) for family in families for generator in family.GENERATORS]
    monkeypatch.setattr(kernels, "_FAMILIES", ((set(), generators),))


def _in_pieces(generator):
    def generate(layer, options):
        kernel = generator.generate(layer, options)
        return _wrapped(kernel, layer) if kernel.window else kernel

    return replace(generator, generate=generate)


def _wrapped(kernel, layer):
    names, c_type = parameter_names("input", len(kernel.leads)), C_TYPES[layer.dtype]
    size, lead = np.dtype(layer.dtype).itemsize, max(kernel.lead(0), 0)
    inputs, outputs = math.prod(layer.input_shape), math.prod(layer.output_shape)
    scratch = align_up(kernel.scratch_bytes, size)
    area = 2 * _GUARD + max(lead + inputs * size, outputs * size)
    pointers = [
        f"const {c_type} *{name} = starts[{n}] + {0 if n in kernel.whole_inputs else 'skipped'};"
        for n, name in enumerate(names)
    ]
    body = _IN_PIECES.format(
        body=kernel.body,
        type=c_type,
        scratch=scratch,
        guard=_GUARD,
        area=area,
        lead=lead,
        input=names[0],
        others="".join(f", {name}" for name in names[1:]),
        pointers=" ".join(pointers),
        inputs=inputs,
        outputs=outputs,
        input_row=inputs // layer.input_shape[1],
        output_row=outputs // layer.output_shape[1],
        height=layer.output_shape[1],
        stride=kernel.window.stride,
        padding=kernel.window.padding,
    )
    scratch_bytes = scratch + _GUARD + 2 * area
    return replace(kernel, body=body, scratch_bytes=scratch_bytes, window=None, leads=())
