"""Planned libraries, built by real compilers and judged by the outside reference."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from kit import memory_cases
from kit.checks import (
    assert_matches_reference,
    compiled,
    kernels_of,
    microdeploy,
    public_model,
    require_board,
)
from kit.networks import Network
from kit.rig import SANITIZED, STRICT
from microdeploy import kernels


def least_ram(model, *options):
    refusal = microdeploy("compile", model, "--max-ram", 0, *options, status=1).stderr
    return int(re.search(r"at least ([\d,]+) bytes", refusal)[1].replace(",", ""))


def run_c(main, libraries, *flags):
    require_board("host")
    Path("main.c").write_text(main)
    sources = [str(file) for library in libraries for file in Path(library).glob("src/*.c")]
    includes = [f"-I{library}/include" for library in libraries]
    command = ["gcc", *STRICT, "-Werror", *flags, *includes, "main.c", *sources, "-lm"]
    subprocess.run(command, check=True)
    return subprocess.run(["./a.out"], check=True, capture_output=True).stdout


@pytest.mark.parametrize(("board", "cpu"), [("host", "generic"), ("mps2_an386", "cortex-m4")])
@pytest.mark.parametrize("case", memory_cases.CHAINED)
def test_the_smallest_plan_is_bit_equal(case, board, cpu, tmp_path):
    model = case(tmp_path / "case.tflite")
    least = least_ram(model, "--cpu", cpu)
    metadata = assert_matches_reference(model, board, "--max-ram", least)
    assert metadata["memory"]["ram_bytes"] == least
    assert least < metadata["memory"]["whole_tensor_peak_bytes"] * 0.55
    assert any(kernel.startswith("streamed_") for kernel in kernels_of(metadata))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_chains_of_other_types(dtype, tmp_path):
    model = memory_cases.residual(tmp_path / "case.tflite", dtype)
    memory = assert_matches_reference(model, "host", "--optimize", "ram")["memory"]
    assert memory["ram_bytes"] < memory["whole_tensor_peak_bytes"] * 0.55


def test_chains_of_the_plain_definitions(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_INSTRUCTION_SETS", ())
    model = memory_cases.odd_windows(tmp_path / "case.tflite")
    metadata = assert_matches_reference(model, "host", "--optimize", "ram")
    assert set(kernels_of(metadata)) == {"tvm_loops"}
    assert metadata["memory"]["chains"]


def test_chains_of_several_rows_a_call(tmp_path):
    model = memory_cases.residual(tmp_path / "case.tflite")
    options = ("--optimize", "flash", "--max-ram", 6000)
    chains = assert_matches_reference(model, "mps2_an386", *options)["memory"]["chains"]
    assert max(chain["rows_per_call"] for chain in chains) > 1


def test_split_and_concatenation_are_views(tmp_path):
    model = memory_cases.cut_and_joined(tmp_path / "case.tflite")
    metadata = assert_matches_reference(model, "host", "--optimize", "flash")
    assert "copy" not in kernels_of(metadata)
    assert {op["type"] for op in metadata["eliminated_ops"]} == {"SPLIT", "CONCATENATION"}
    # Copies let the layers between them work in place.
    assert "copy" in kernels_of(assert_matches_reference(model, "host", "--optimize", "ram"))


_DIGEST = """
#include <stdio.h>
#include "net.h"
static net_t model;
int main(void)
{
    net_init(&model);
    for (int run = 0; run < 2; ++run) {
        int8_t *input = net_input(&model, 0);
        for (int i = 0; i < NET_INPUT0_BYTES; ++i) input[i] = (int8_t)((i * i + run) % 251 - 125);
        net_run(&model);
        fwrite(net_output(&model, 0), 1, NET_OUTPUT0_BYTES, stdout);
    }
    return 0;
}
"""


def test_chains_survive_the_optimiser_and_the_sanitisers(tmp_path):
    model = memory_cases.odd_windows(tmp_path / "net.tflite")
    compiled(model, "--optimize", "flash", "--separate-io", out="plain")
    compiled(model, "--max-ram", least_ram(model), out="tight")
    expected = run_c(_DIGEST, ["plain"], "-O0")
    assert len(set(expected)) > 8
    assert run_c(_DIGEST, ["tight"], "-O3", "-flto", "-fstrict-aliasing") == expected
    assert run_c(_DIGEST, ["tight"], *SANITIZED.split()) == expected
    signatures = re.findall(r"^void net_[^{]*", Path("tight/src/net_layers.c").read_text(), re.M)
    assert signatures and not any("restrict" in line for line in signatures)


def test_the_hooks_see_every_byte_of_every_layer_once(tmp_path):
    model = memory_cases.residual(tmp_path / "net.tflite")
    Path("hooks.h").write_text(
        "#include <stdio.h>\n#define NET_TRACE(layer, output, pointer, offset, count) "
        'for (int k = 0; k < (count); ++k) fprintf(log_file, "%d %d %d\\n", layer, (offset) + k, '
        "((const int8_t *)(pointer))[k])\nextern FILE *log_file;\n"
    )
    main = _DIGEST.replace("static net_t", "FILE *log_file;\nstatic net_t").replace(
        "run < 2", "!run"
    )
    main = main.replace("net_init(", 'log_file = fopen("log", "w");\n    net_init(')
    logs = []
    for options in (("--optimize", "flash"), ("--max-ram", least_ram(model))):
        functions = compiled(model, *options)["functions"]
        run_c(main, ["library"], "-I.", '-DNET_CONFIG_HEADER="hooks.h"')
        rows = np.loadtxt("log", int).tolist()
        logs.append(sorted((functions[layer]["name"], at, value) for layer, at, value in rows))
    assert logs[0] == logs[1]


def test_a_budget_warns_only_when_it_changes_the_plan(tmp_path):
    model = memory_cases.residual(tmp_path / "net.tflite")
    arguments = ("compile", model, "--cpu", "cortex-m4", "--optimize", "flash", "--max-ram")
    assert "To fit" not in microdeploy(*arguments, "1M").stderr
    for _ in ("compiled", "current"):
        warning = " ".join(microdeploy(*arguments, "6k").stderr.split())
        assert re.search(r"To fit --max-ram 6,144, net takes .* cost of \d+\.\d% in time", warning)


def test_a_boards_ram_is_a_budget(tmp_path):
    net = Network()
    x = net.depthwise(net.conv(net.image((1, 40, 20, 1)), 32, 1), stride=2)
    model = net.save(tmp_path / "net.tflite", net.conv(x, 2, 1))
    options = ("--optimize", "flash")
    memory = assert_matches_reference(model, "qemu_cortex_m0", *options, samples=2)["memory"]
    assert memory["ram_bytes"] < 16 * 1024 < memory["without_budget"]["ram_bytes"]
    warning = microdeploy("compile", model, "--board", "qemu_cortex_m0", *options).stderr
    assert "To fit the RAM of qemu_cortex_m0" in warning


def test_pools_and_constants_go_to_the_regions_of_a_board(tmp_path):
    Path("custom.toml").write_text(
        'extends = "mps2_an386"\nconstants_section = ".far"\n[memory]\n'
        'near = { origin = 0x21000000, size = 1200 }\nfar = { origin = 0x21100000, size = "1M" }\n'
        "[pools.near]\n[pools.main]\n"
    )
    require_board("mps2_an386")
    model = memory_cases.residual(tmp_path / "net.tflite")
    microdeploy("validate", model, "--board", "custom.toml", "-o", "out", "--samples", 2)
    near, main = json.loads(Path("out/model/metadata.json").read_text())["memory"]["pools"]
    assert 0 < near["bytes"] <= 1200 and main["bytes"] > 0
    with Path("out/build/firmware.elf").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        addresses = {symbol.name: symbol["st_value"] for symbol in symbols}
    assert addresses["near_pool"] == 0x21000000
    assert addresses["main_pool"] >> 24 == 0x20
    assert {at >> 20 for name, at in addresses.items() if name.endswith("_weights")} == {0x211}


def test_two_models_share_one_pool(tmp_path):
    memory_cases.residual(tmp_path / "one.tflite")
    memory_cases.odd_windows(tmp_path / "two.tflite")
    expected, sizes = b"", []
    for name in ("one", "two"):
        compiled(f"{name}.tflite", "--name", "net", out=f"{name}_alone")
        expected += run_c(_DIGEST.replace("run < 2", "!run"), [f"{name}_alone"])
    Path("microdeploy.toml").write_text(
        'separate_io = true\n[pools.work]\n[models.one]\npath = "one.tflite"\n'
        '[models.two]\npath = "two.tflite"\n'
    )
    sizes = [compiled(name, out=name)["memory"]["ram_bytes"] for name in ("one", "two")]
    main = f"""
        #include <assert.h>
        #include <stdio.h>
        #include "one.h"
        #include "two.h"
        static one_t one;
        static two_t two;
        static ONE_POOL(work, ONE_POOL_WORK_BYTES > TWO_POOL_WORK_BYTES ? ONE_POOL_WORK_BYTES
                                                                        : TWO_POOL_WORK_BYTES);
        static void fill(int8_t *input, int count)
        {{
            for (int i = 0; i < count; ++i) input[i] = (int8_t)(i * i % 251 - 125);
        }}
        int main(void)
        {{
            assert(sizeof one + ONE_POOL_WORK_BYTES == {sizes[0]});
            assert(sizeof two + TWO_POOL_WORK_BYTES == {sizes[1]});
            assert(one_init(&one) != 0 && one_run(&one) != 0 && !one_input(&one, 0));
            assert(one_init_pools(&one, NULL) != 0 && one_init_pools(&one, (char *)work + 1) != 0);
            assert(one_init_pools(&one, work) == 0 && two_init_pools(&two, work) == 0);
            fill(one_input(&one, 0), ONE_INPUT0_BYTES);
            fill(two_input(&two, 0), TWO_INPUT0_BYTES);
            assert(one_run(&one) == 0 && two_run(&two) == 0);
            fwrite(one_output(&one, 0), 1, ONE_OUTPUT0_BYTES, stdout);
            fwrite(two_output(&two, 0), 1, TWO_OUTPUT0_BYTES, stdout);
            return 0;
        }}
    """
    assert run_c(main, ["one", "two"], "-O3", "-flto") == expected


@pytest.mark.parametrize(
    ("pool", "status", "message"),
    [
        ("Fast", 2, "not a pool's name"),
        ("state", 2, "the model's own structure"),
        ("fast=lots", 2, "not a size"),
        ('fast@a"b', 2, "not the name of a linker section"),
        ("fast=64", 1, "does not fit its pools"),
    ],
)
def test_bad_pools(pool, status, message, classifier):
    assert message in microdeploy("compile", classifier, "--pool", pool, status=status).stderr


@pytest.mark.parametrize(
    ("name", "default", "smallest"),
    [
        ("benchmark/kws_ref_model", 11500, 7400),
        ("benchmark/pretrainedResnet_quant", 36000, 20800),
        ("benchmark/vww_96_int8", 42300, 33100),
        ("benchmark/person_detect", 41200, 24500),
    ],
)
def test_ram_of_public_models(name, default, smallest):
    for optimize, limit in (("speed", default), ("ram", smallest)):
        options = ("--cpu", "cortex-m4", "--optimize", optimize)
        assert compiled(public_model(f"{name}.tflite"), *options)["memory"]["ram_bytes"] <= limit
