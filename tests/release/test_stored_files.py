"""One file of each stored format, as the release wrote or documented it, opens whole."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest

from kit.checks import kernels_of, microdeploy, require_board
from kit.networks import Network
from microdeploy import list_boards
from tests.release.interface import DIGITS, FROZEN

TUNED = ("compile", DIGITS, "--cpu", "cortex-m4", "--tuning-log", "tuning.jsonl", "--json")


@pytest.fixture
def configured(stored):
    shutil.copy(FROZEN / "microdeploy.toml", ".")


def text_of(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return "\n".join(path.read_text(errors="replace") for path in files)


def test_configured_options_of_the_library(configured):
    metadata = microdeploy("compile", "library", "--json").json
    assert Path(metadata["library"]) == Path("out/library")
    assert (metadata["cpu"], metadata["optimize"]) == ("cortex-m4", "ram")
    assert metadata["microtvm"]["module"] == "library"
    shared = microdeploy("compile", "library", "--no-separate-io", "--json").json
    assert shared["memory"]["buffers"] != metadata["memory"]["buffers"]
    assert "in_out.dense" in kernels_of(metadata)
    assert "tuning.jsonl" in [Path(path).name for path in metadata["made_from"]]
    memory = metadata["memory"]
    assert memory["constants_section"] == ".weights"
    sections = {pool["name"]: pool.get("section") for pool in memory["pools"]}
    assert sections.items() >= {"fast": ".fast", "slow": None}.items()
    jsonschema.validate(metadata, json.loads((FROZEN / "metadata.schema.json").read_text()))


@pytest.mark.parametrize("budget", ['"64k"', '"1.5M"'])
def test_configured_budgets(budget, configured):
    config = Path("microdeploy.toml")
    config.write_text(config.read_text().replace(budget, "100"))
    assert "100" in microdeploy("compile", "golden", status=1).stderr


def test_configured_shapes_and_calibration(configured):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 17]>
        net (float[1, n, 4] x) => (float[1, n, 2] y)
        <float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}> { y = MatMul(x, w) }
    """)
    onnx.save(model, "float.onnx")
    np.save("calibration.npy", np.linspace(-1, 1, 48, dtype=np.float32).reshape(4, 1, 3, 4))
    metadata = microdeploy("compile", "quantised", "--json").json
    assert metadata["inputs"][0]["shape"] == [1, 3, 4]
    assert "int8" in {item["dtype"] for f in metadata["functions"] for item in f["arguments"]}


def test_configured_options_of_validation(configured):
    require_board("stm32f4_disco")
    # Wrong on purpose, to tell them from the labels among the samples.
    wrong = (np.load("digits/held_out.npz")["labels"] + 1) % 10
    np.savetxt("labels.csv", wrong, fmt="%d")
    verdict = microdeploy("validate", "judged", "--json").json
    assert (verdict["board"], verdict["samples"]) == ("stm32f4_disco", 2)
    assert verdict["accuracy"] == {"device": 0, "reference": 0}
    assert "80 MHz" in microdeploy("report", "judged").stdout


def test_configured_options_of_firmware_and_flashing(configured):
    net = Network()
    net.save(Path("anomaly.tflite"), net.dense(net.dense(net.image((1, 640)), 2), 640))
    project = text_of(microdeploy("generate", "benchmark", "--json").json["project"])
    assert "ad01" in project and re.search(r"\b9600", project)
    assert "57600" in text_of(microdeploy("generate", "uploaded", "--json").json["project"])
    assert "no-such-port" in microdeploy("flash", "uploaded", "--dry-run").stdout
    assert "acme_target --uid 0123ABCD" in microdeploy("flash", "probed", "--dry-run").stdout


def test_a_board_file_is_listed(stored):
    (board,) = (board for board in list_boards() if board.name == "every_key")
    assert (board.description, board.aliases) == ("Has every key", ("all_keys",))
    assert (board.cpu, board.ram_bytes, board.flash_bytes) == ("cortex-m4+nofp", 96 << 10, 1 << 20)
    assert board.platforms == {"baremetal": "built", "zephyr": "generated", "arduino": "emulator"}


@pytest.mark.parametrize(
    ("platform", "words"),
    [
        ("baremetal", "OWN_NUMBER=77 0x20100000 .ccm .slow_flash 25000000 3000 38400"),
        ("zephyr", "CONFIG_OWN_SWITCH=y CONFIG_OWN_NUMBER=78 CONFIG_OWN_TEXT own overlay 38400"),
        ("arduino", "acme_platform acme_board Serial7 38400"),
    ],
)
def test_a_board_file_reaches_each_platform(platform, words, stored):
    microdeploy("generate", DIGITS, "--board", "every_key", "--platform", platform, "-o", "project")
    project = text_of("project")
    assert [word for word in words.split() if word not in project] == []


def test_a_board_file_reaches_each_flasher(stored):
    require_board("mps2_an386")
    flash = ("flash", DIGITS, "--board", "every_key", "--dry-run")
    assert re.search("board/acme.cfg.*acme_program", microdeploy(*flash).stdout)
    assert "127.0.0.1:3333" in microdeploy(*flash, "--runner", "gdb").stdout
    _, image, drive = microdeploy(*flash, "--runner", "copy", "--json").json["command"]
    assert drive == "ACME_DRIVE" and Path(image).read_bytes()[28:32] == bytes.fromhex("78563412")


def test_metadata_is_compared_with_a_new_build():
    old = json.loads((FROZEN / "metadata.json").read_text())
    report = microdeploy("report", DIGITS, "--compare", FROZEN / "metadata.json", "--json").json
    figures = {(item["function"], item["figure"]): item["old"] for item in report["changes"]}
    assert figures[None, "RAM"] == old["memory"]["ram_bytes"]
    assert figures[None, "weights"] == old["memory"]["constants_bytes"]
    assert figures[None, "MACs"] == sum(function["macs"] for function in old["functions"])
    first = old["functions"][0]
    assert figures[first["name"], "predicted cycles"] == first["estimated_cycles"]


def test_a_golden_file_still_judges(configured):
    verdict = microdeploy("validate", "golden", "--json").json
    assert verdict["passed"] and verdict["samples"] == 3
    assert re.fullmatch(r"TFLite Micro .*, from golden.npz", verdict["reference"])


def test_a_tuning_log_finds_its_layers_and_each_winner_is_used_or_named(stored):
    result = microdeploy(*TUNED)
    kernels = {
        function.get("workload"): function["kernel"] for function in result.json["functions"]
    }
    # The first measurement of each of the two workloads is the best.
    for entry in map(json.loads, Path("tuning.jsonl").read_text().splitlines()[:2]):
        assert kernels[entry["workload"]] == entry["kernel"] or entry["kernel"] in result.stderr


def test_a_tuning_log_whose_kernel_is_gone_opens_and_says_so(stored):
    log = Path("tuning.jsonl")
    entry = json.loads(log.read_text().splitlines()[0]) | {"kernel": "kernel_that_is_gone"}
    log.write_text(json.dumps(entry))
    result = microdeploy(*TUNED)
    untuned = microdeploy("compile", DIGITS, "--cpu", "cortex-m4", "--json")
    assert kernels_of(result.json) == kernels_of(untuned.json)
    (layer,) = (f for f in result.json["functions"] if f.get("workload") == entry["workload"])
    warning = result.stderr.partition("warning")[2]
    assert "kernel_that_is_gone" in warning and layer["name"] in warning
