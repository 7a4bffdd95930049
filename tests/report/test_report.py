import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy, require_board
from kit.networks import Network
from kit.report_networks import partly_float_network, pruned_network, random_inputs, tall_network

# Runs the model on a stack of exactly STACK bytes, with guard words around it and the instance.
GUARDED_RUN = """
static struct {
    uint32_t below[64];
    uint8_t stack[STACK];
    uint32_t between[64];
    uint8_t instance[RAM];
    uint32_t above[64];
} __attribute__((aligned(8))) memory;
#define model (*(net_t *)memory.instance)

__attribute__((naked)) static int call_on(net_t *instance, void *top, int (*run)(net_t *))
{
    __asm__("push {r4, lr}; mov r4, sp; mov sp, r1; cpsid i; blx r2;"
            "cpsie i; mov sp, r4; pop {r4, pc}");
}

static int run_guarded(void)
{
    for (int i = 0; i < 64; ++i) {
        memory.below[i] = memory.between[i] = memory.above[i] = 0xDEADBEEF;
    }
    int status = call_on(&model, memory.between, net_run);
    for (int i = 0; i < 64; ++i) {
        status |= memory.below[i] != 0xDEADBEEF || memory.between[i] != 0xDEADBEEF;
        status |= memory.above[i] != 0xDEADBEEF;
    }
    return status;
}
"""


def test_terminal_report_has_a_row_for_each_function(classifier):
    options = (classifier, "--cpu", "cortex-m4", "--clock", "80MHz")
    document, text = microdeploy("report", *options, "--json").json, microdeploy("report", *options)
    rows = {line.split()[0]: line for line in text.stdout.splitlines() if line}
    for function in document["functions"]:
        assert function["kernel"] in rows[function["name"]]
    first = rows["conv_0"]
    assert "#0 CONV_2D" in first and "1x12x10x3 -> 1x6x5x8" in first
    assert f"{6 * 5 * 8 * 27:,}" in first.split()
    assert first.endswith(f"{document['functions'][0]['estimated_cycles'] / 80_000:.3f}")
    memory = document["memory"]
    assert f"at {memory['peak_function']} (" in text.stdout
    assert 0 < memory["peak_bytes"] <= memory["ram_bytes"]
    assert re.search(r"#5 RESHAPE .* a view", text.stdout)
    assert memory["code_bytes"] is None and "add --board" in text.stdout


@pytest.mark.parametrize("board", ["mps2_an386", "qemu_cortex_m0"])
def test_reported_ram_is_enough_between_guard_words(tmp_path, board):
    require_board(board)
    options = (tall_network(tmp_path / "net.tflite"), "--board", board, "--optimize", "ram")
    report = microdeploy("report", *options, "-o", "out", "--json").json
    memory = report["memory"]
    ram = memory["tensor_bytes"] + memory["scratch_bytes"] + memory["state_bytes"]
    # The report is of the library without the tracer's hooks.
    Path("out/app/microdeploy_hooks.h").write_text("")
    np.save("images.npy", random_inputs(report["inputs"][0]["shape"], 2))
    main = Path("out/app/main.c")
    original = main.read_text().replace("net_run(&model)", "run_guarded()")
    for stack, status in ((memory["stack_bytes"], 0), (memory["stack_bytes"] // 16 * 8, 3)):
        guarded = GUARDED_RUN.replace("STACK", str(stack)).replace("RAM", str(ram))
        main.write_text(original.replace("static net_t model;", guarded))
        microdeploy("run", *options, "-o", "out", "--input", "images.npy", status=status)


@pytest.mark.parametrize("board", ["qemu_cortex_m3", "qemu_riscv32", "qemu_riscv64", "qemu_x86"])
def test_reported_stack_covers_library_routines(tmp_path, board):
    require_board(board)
    options = (partly_float_network(tmp_path / "net.tflite"), "--board", board, "--json")
    measured = microdeploy("profile", *options).json["stack_bytes"]
    reported = microdeploy("report", *options).json["memory"]["stack_bytes"]
    # The profiler's hook can have `net_run` save two more registers.
    assert measured - 16 <= reported < 2 * measured


def test_sizes_after_a_build_are_those_of_binutils(classifier):
    require_board("mps2_an386")
    document = microdeploy("report", classifier, "--board", "mps2_an386", "-o", "o", "--json").json
    command = ["arm-none-eabi-nm", "-S", "-td", "o/untraced/build/firmware.elf"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    sizes = {row[3]: int(row[1]) for row in map(str.split, lines) if len(row) == 4}
    for function in document["functions"]:
        assert function["code_bytes"] == sizes[function["symbol"]]
    memory = document["memory"]
    assert memory["ram_bytes"] == sizes["model"]
    own = sum(size for name, size in sizes.items() if name.startswith("classifier_"))
    assert own <= memory["code_bytes"] + memory["constants_bytes"] < memory["firmware_flash_bytes"]


def test_budgets_only_check(tmp_path):
    model = tall_network(tmp_path / "net.tflite")
    usual = microdeploy("report", model, "--json").json
    ram, constants = usual["memory"]["ram_bytes"], usual["memory"]["constants_bytes"]
    microdeploy("report", model, "--max-ram", ram, "--max-flash", constants)
    over = microdeploy("report", model, "--max-ram", ram - 1, "--json", status=1)
    assert over.json["model_hash"] == usual["model_hash"]
    assert f"needs {ram:,} bytes of RAM" in over.json["failures"][0]
    assert "flash" in microdeploy("report", model, "--max-flash", constants - 1, status=1).stderr


def test_a_model_that_breaks_its_configured_budget_is_still_reported(classifier):
    Path("microdeploy.toml").write_text('max_ram = 100\nclock = "64 MHz"\n')
    result = microdeploy("report", classifier, status=1)
    assert "The peak is" in result.stdout and "64 MHz" in result.stdout
    assert "--max-ram allows 100" in result.stderr


def test_without_a_compiler_the_rest_is_reported(classifier, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = microdeploy("report", classifier, "--board", "mps2_an386")
    assert "conv_0" in result.stdout and "arm-none-eabi-gcc" in result.stderr
    microdeploy("report", classifier, "--board", "mps2_an386", "--max-flash", "1M", status=3)


def test_float_is_named_and_warned_about_without_an_fpu(tmp_path):
    model = partly_float_network(tmp_path / "net.tflite")
    result = microdeploy("report", model, "--cpu", "cortex-m0")
    assert "cortex-m0 has no FPU" in result.stderr
    fallbacks = result.stdout.partition("Fell back to float")[2]
    assert "#2 TANH" in fallbacks and "FULLY_CONNECTED" not in fallbacks
    assert microdeploy("report", model, "--cpu", "cortex-m4", "--json").json["warnings"] == []


def test_what_is_only_fused_with_a_conversion_is_no_fallback(tmp_path):
    net = Network()
    x = net.input((1, 2, 3), "float32", None, 0)
    x = net.operator("TRANSPOSE", [x, net.constant(np.int32([0, 2, 1]))], net.like(x, (1, 3, 2)))
    x = net.operator("QUANTIZE", [x], net.tensor(x.shape, "int8", 0.02, 0))
    x = net.dense(x, 4)
    floors = net.constant(np.int8([3, 2, 1, 0]), x.scale, x.zero_point)
    x = net.operator("MAXIMUM", [x, floors], net.like(x))
    x = net.operator("DEQUANTIZE", [x], net.tensor(x.shape, "float32"))
    report = microdeploy("report", net.save(tmp_path / "net.tflite", x), "--json").json
    assert [len(item["source_ops"]) for item in report["functions"]] == [2, 1, 2]
    assert report["float_fallbacks"] == []


def test_dropped_channels_are_listed(tmp_path):
    text = microdeploy("report", pruned_network(tmp_path / "net.tflite")).stdout
    assert re.search(r"conv_0 +3 of 8 +2-3, 7\n", text)


def test_comparison_says_what_grew_and_what_shrank(tmp_path, classifier):
    old = microdeploy("report", classifier, "--json").json
    old["memory"]["ram_bytes"] += 100
    old["functions"][0]["macs"] -= 480
    old["functions"][1]["name"] = "gone|<b>"
    Path("old.json").write_text(json.dumps(old))
    text = microdeploy("report", classifier, "--compare", "old.json").stdout
    assert re.search(r"\nRAM .* -100 .* shrank\n", text)
    assert re.search(r"\nconv_0 +MACs +6,000 +6,480 +\+480 +\+8.0% +grew\n", text)
    assert re.search(r"\ndepthwise_1 .* added\n", text)
    markdown = microdeploy("report", classifier, "--compare", "old.json", "--markdown").stdout
    assert "| conv_0 | MACs | 6,000 | 6,480 | +480 | +8.0% | grew |" in markdown
    assert r"| gone\|\<b\> | RAM |" in markdown


def test_comparison_reads_the_metadata_that_it_is_about_to_replace(tmp_path):
    model = tall_network(tmp_path / "net.tflite")
    microdeploy("compile", model, "-o", "out", "--separate-io")
    options = ("-o", "out", "--optimize", "ram", "--compare", "out/metadata.json", "--json")
    ram = microdeploy("report", model, *options).json["changes"][0]
    assert ram["figure"] == "RAM" and ram["new"] < ram["old"]


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 1}', '{"format_version": 9}'])
def test_a_bad_file_to_compare_with_is_refused(classifier, text):
    Path("old.json").write_text(text)
    assert "old.json" in microdeploy("report", classifier, "--compare", "old.json", status=2).stderr
