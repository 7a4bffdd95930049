import json
import os
import shutil
import struct
import subprocess
import tarfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from kit.checks import ROOT, microdeploy, require_board, require_programs
from kit.networks import Network
from kit.small_models import dense_model, running_sum
from microdeploy import Deployment
from microdeploy.validate.references import Job, expected_outputs

STRICT = ["-O1", "-Wall", "-Wextra", "-Werror"]
# As firmware for microTVM is written: it knows the tensors by their names inside the file.
FIRMWARE = """
#include <stdio.h>
#include <string.h>
#include "tvmgen_default.h"

int32_t tvmgen_default___tvm_main__(void *, void *);

int main(void) {
    static char image[TVMGEN_DEFAULT_SERVING_DEFAULT_IMAGE_0_SIZE], kept[sizeof image];
    static char scores[TVMGEN_DEFAULT_STATEFULPARTITIONEDCALL_0_SIZE];
    struct tvmgen_default_inputs inputs = {.serving_default_image_0 = image};
    struct tvmgen_default_outputs outputs = {scores};
    while (fread(image, sizeof image, 1, stdin)) {
        memcpy(kept, image, sizeof image);
        if (tvmgen_default_run(&inputs, &outputs) || memcmp(kept, inputs.image, sizeof image)) {
            return 1;
        }
        fwrite(scores, sizeof scores, 1, stdout);
        if (tvmgen_default___tvm_main__(image, kept) || memcmp(kept, scores, sizeof scores)) {
            return 2;
        }
    }
    return 0;
}
"""


@pytest.fixture
def keras_like(tmp_path):
    net = Network()
    image = net.image((1, 8, 8, 3), name="serving_default_image:0")
    scores = net.dense(net.pool(net.conv(net.conv(image, 8), 6, 1), "MAX", 2), 5)
    net.graph.tensors[scores.index].name = "StatefulPartitionedCall:0"
    signature, entries = schema.SignatureDefT(), [schema.TensorMapT(), schema.TensorMapT()]
    for entry, name, tensor in zip(entries, ("image", "scores"), (image, scores), strict=True):
        entry.name, entry.tensorIndex = name, tensor.index
    signature.inputs, signature.outputs = entries[:1], entries[1:]
    net.model.signatureDefs = [signature]
    return net.save(tmp_path / "model.tflite", scores)


def unpacked(archive):
    with tarfile.open(archive, "r:") as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            Path("mlf", member.name).parent.mkdir(parents=True, exist_ok=True)
            Path("mlf", member.name).write_bytes(tar.extractfile(member).read())
    return sorted(Path("mlf/codegen/host/src").iterdir())


def test_the_archive_has_the_layout_and_metadata_of_version_7(keras_like):
    library = Deployment(keras_like, cpu="cortex-m4").compile(format="mlf", out="module.tar")
    with tarfile.open(library.archive, "r:") as tar:
        assert all(name.startswith("./") for name in tar.getnames())
        files = {m.name[2:]: tar.extractfile(m).read() for m in tar if m.isfile()}
    assert list(files) == [
        "codegen/host/include/tvmgen_default.h",
        "codegen/host/src/default_lib0.c",
        "codegen/host/src/default_lib1.c",
        "metadata.json",
        "parameters/default.params",
        "src/default.microdeploy.json",
        "src/default.txt",
    ]
    assert struct.unpack("<4Q", files["parameters/default.params"]) == (0xF7E58D4F05049CB7, 0, 0, 0)
    document = json.loads(files["metadata.json"])
    module = document["modules"]["default"]
    datetime.strptime(module.pop("export_datetime"), "%Y-%m-%d %H:%M:%SZ")
    functions = module.pop("memory")["functions"]
    assert document["version"] == 7
    assert module == {
        "model_name": "default",
        "target": ["c -keys=arm_cpu,cpu -mcpu=cortex-m4"],
        "executors": ["aot"],
        "style": "full-model",
        "external_dependencies": [],
    }
    assert functions["main"] == [
        {
            "device": 1,
            "workspace_size_bytes": library.ram_bytes,
            "constants_size_bytes": library.constants_bytes,
            "io_size_bytes": 197,
            "inputs": {"serving_default_image:0": {"dtype": "int8", "size": 192}},
            "outputs": {"StatefulPartitionedCall_0": {"dtype": "int8", "size": 5}},
        }
    ]
    assert len(functions["operator_functions"]) == 4
    for item in functions["operator_functions"]:
        assert f"void {item['function_name']}(".encode() in files["codegen/host/src/default_lib1.c"]


def test_firmware_for_microtvm_builds_unchanged_and_gives_the_reference_bits(keras_like):
    require_programs("cc", "c++")
    plugin = ROOT / "examples/plugin_accelerator/npu.py"
    microdeploy("compile", keras_like, "--format", "mlf", "-o", "module.tar", "--plugin", plugin)
    Path("main.c").write_text(FIRMWARE)
    include = "-Imlf/codegen/host/include"
    sources = unpacked("module.tar")
    subprocess.run(
        ["cc", "-std=c99", "-pedantic", *STRICT, include, "main.c", *sources], check=True
    )
    subprocess.run(["c++", *STRICT, include, "-fsyntax-only", "-xc++", "main.c"], check=True)
    images = np.random.default_rng(0).integers(-128, 128, (4, 1, 8, 8, 3), np.int8)
    expected = expected_outputs(Job(keras_like, [[image] for image in images], 1)).outputs
    found = subprocess.check_output(["./a.out"], input=images.tobytes())
    assert found == np.array(expected).tobytes()


@pytest.mark.parametrize("board", ["mps2_an386", "qemu_riscv32"])
def test_assembly_kernels_run_from_the_c_files_of_an_archive(keras_like, board):
    require_board(board)
    deployment = Deployment(keras_like, board=board, out="project")
    project = deployment.generate().path
    assert (project / "model/src/model_kernels.S").is_file()
    first, second = unpacked(deployment.compile(format="mlf", out="module.tar").archive)
    # Edits to a generated project stay, so the archive's files can take the place of its own.
    shutil.copy(first, project / "model/src/model.c")
    shutil.copy(second, project / "model/src/model_layers.c")
    for name in ("model_constants.c", "model_kernels.S"):
        (project / "model/src" / name).write_text("\n")
    assert deployment.validate(samples=2).passed
    assert b"tvmgen_default_run" in (project / "build/model/src/model.c.o").read_bytes()


def test_pools_may_move_while_state_stays(tmp_path):
    require_programs("cc")
    model = running_sum(tmp_path / "sum.tflite", 2)
    flags = ("--microtvm-api", "--name", "Total", "--pool", "sram", "-o", "library")
    microdeploy("compile", model, *flags)
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "tvmgen_total.h"
        int main(void) {
            static uint64_t memory[2][TVMGEN_TOTAL_SRAM_WORKSPACE_POOL_SIZE / 8 + 1];
            float x[2] = {1, 10}, y[2] = {0, 0};
            struct tvmgen_total_inputs inputs = {x};
            struct tvmgen_total_outputs outputs = {y};
            void *places[] = {memory[0], memory[1], (char *)memory[0] + 1, NULL, memory[0]};
            for (int i = 0; i < 5; ++i) {
                struct tvmgen_total_workspace_pools pools = {.sram = places[i]};
                const int status = tvmgen_total_run(&inputs, &outputs, &pools);
                printf("%d:%g ", status, y[1]);
            }
        }
    """)
    sources = Path("library/src").glob("*.c")
    subprocess.run(["cc", *STRICT, "-Ilibrary/include", "main.c", *sources, "-lm"], check=True)
    assert subprocess.check_output(["./a.out"], text=True) == "0:10 0:20 -1:20 -1:20 0:30 "


def test_names_that_c_cannot_take_still_give_a_header_that_builds(tmp_path):
    require_programs("cc")
    net = Network()
    inputs = [net.image((1, 4), name=name) for name in ("a/b", "a:b", "0", "int", "workspace")]
    outputs = [net.add(first, inputs[0]) for first in inputs[1:]]
    for tensor in outputs[:2]:
        net.graph.tensors[tensor.index].name = ""
    model = net.save(tmp_path / "net.tflite", *outputs)
    microdeploy("compile", model, "--microtvm-api", "--name", "default", "-o", "library")
    header = Path("library/include/tvmgen_default.h").read_text()
    for member in ("a_b", "a_b_2", "tensor_0", "tensor_int", "output0", "output1"):
        assert f"void *{member};" in header
    sources = Path("library/src").glob("*_microtvm.c")
    subprocess.run(["cc", *STRICT, "-Ilibrary/include", "-fsyntax-only", *sources], check=True)


def test_an_archive_changes_only_with_its_library(tmp_path, monkeypatch):
    model = dense_model(tmp_path / "net.tflite")
    original = model.read_bytes()
    assert "FILE.tar" in microdeploy("compile", model, "--format=mlf", "-o", model, status=2).stderr
    assert model.read_bytes() == original
    archive = Path(microdeploy("compile", model, "--format=mlf", "--json").json["archive"])
    os.utime(archive, (5, 5))
    microdeploy("compile", model, "--format=mlf")
    assert archive.stat().st_mtime == 5
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    microdeploy("compile", model, "--format=mlf")
    assert b"1970-01-02 00:00:00Z" in archive.read_bytes()
