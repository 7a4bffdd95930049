"""The Helium kernels on an emulated Cortex-M55, against TensorFlow Lite Micro."""

import math
import shutil
from dataclasses import replace

import pytest

from microdeploy import kernels
from microdeploy.kernels import helium
from microdeploy.program import parameter_names
from tests.support import helium_cases, layer_cases
from tests.support.checks import assert_matches_reference, kernels_of, missing
from tests.support.networks import Network

BOARD = "mps3_an547"
OWN_CASES = [helium_cases.convolutions, helium_cases.depthwise_pools_and_adds]
GUARD = 32

# Runs a kernel on a few rows at a time, with its output at its lead below a copy of its input.
# Any byte that changes outside those rows, or after the scratch, spoils the result.
IN_PIECES = """
int8_t *const result = output, *const area = (int8_t *)scratch + {scratch} + {guard};
int8_t *const before = area + {area};
int spoilt = 0;
memset(scratch, 0x5a, {scratch} + {guard} + {area});
memcpy(area + {guard} + {lead}, {input}, {input_bytes});
for (int32_t first_row = 0, row_count = 1; first_row < {height}; first_row += row_count++) {{
    const int32_t skipped = md_max_i32(first_row * {stride} - {padding}, 0) * {input_row};
    row_count = md_min_i32(row_count, {height} - first_row);
    memcpy(before, area, {area});
    {input} = area + {guard} + {lead} + skipped;
    output = area + {guard} + first_row * {output_row};
    {{
{body}
    }}
    {advance}
    output = area + {guard} + first_row * {output_row};
    memcpy(before + (output - area), output, (size_t)row_count * {output_row});
    spoilt |= memcmp(before, area, {area}) | memcmp(area - {guard}, area, {guard});
}}
memcpy(result, area + {guard}, {height} * {output_row});
result[0] = (int8_t)(spoilt ? result[0] ^ 0x40 : result[0]);
"""


def in_pieces(generator):
    def generate(layer, options):
        kernel = generator.generate(layer, options)
        if kernel.window is None:
            return kernel
        first, *others = parameter_names("input", len(kernel.leads))
        input_row, input_bytes = math.prod(layer.input_shape[2:]), math.prod(layer.input_shape)
        area = 2 * GUARD + max(kernel.lead(0) + input_bytes, math.prod(layer.output_shape))
        body = IN_PIECES.format(
            body=kernel.body,
            scratch=kernel.scratch_bytes,
            guard=GUARD,
            area=area,
            lead=kernel.lead(0),
            input=first,
            input_bytes=input_bytes,
            input_row=input_row,
            advance="".join(f"{name} += row_count * {input_row};" for name in others),
            height=layer.output_shape[1],
            output_row=math.prod(layer.output_shape[2:]),
            stride=kernel.window.stride,
            padding=kernel.window.padding,
        )
        scratch_bytes = kernel.scratch_bytes + GUARD + 2 * area
        return replace(kernel, body=body, scratch_bytes=scratch_bytes, window=None, leads=())

    return replace(generator, generate=generate)


@pytest.fixture
def clang():
    if not (shutil.which("clang-19") or shutil.which("clang")):
        missing("clang is not installed")


def check(case, tmp_path, *options):
    model = case(tmp_path / "case.tflite")
    names = kernels_of(assert_matches_reference(model, BOARD, *options, samples=2))
    assert all(name.startswith("helium") for name in names)


@pytest.mark.parametrize("case", [*layer_cases.INT8_CASES, *OWN_CASES])
def test_any_rows_at_the_stated_lead(case, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_FAMILIES", (({"mve"}, [*map(in_pieces, helium.GENERATORS)]),))
    check(case, tmp_path)


@pytest.mark.parametrize("case", OWN_CASES)
def test_rolled_routines_under_clang_without_floating_point(case, tmp_path, clang):
    check(case, tmp_path, "--optimize", "flash", "--toolchain", "clang", "--cpu", "cortex-m55+nofp")


def test_unrolled_routines_under_clang(classifier, clang):
    assert_matches_reference(classifier, BOARD, "--toolchain", "clang", samples=2)


def test_layers_of_one_shape_share_their_code(tmp_path):
    net = Network()
    x = net.image((1, 6, 5, 16))
    for _ in range(3):
        x = net.conv(net.depthwise(x, activation="RELU"), 16, 1)
    assert_matches_reference(net.save(tmp_path / "chain.tflite", x), BOARD, samples=2)
    assembly = next(tmp_path.rglob("*_kernels.S")).read_text().split(".global ")[1:]
    kinds = sorted(routine.partition("_mve_")[2].partition("_")[0] for routine in assembly)
    assert kinds == ["copy", "depthwise", "dot", "fill"]
