import json
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kit.checks import (
    ROOT,
    kernels_of,
    microdeploy,
    require_board,
    require_programs,
    validated,
)
from kit.networks import Network

DENSE = ROOT / "examples/plugin_dense/in_out.py"
NPU = ROOT / "examples/plugin_accelerator/npu.py"
BOTH = ("--plugin", DENSE, "--plugin", NPU)


def conv_pool_network(path, seed=0):
    net = Network(seed)
    x = net.conv(net.image((1, 15, 13, 3)), 6, (3, 2), activation="RELU")
    x = net.conv(net.pool(x, "MAX", 3, stride=2), 5, 2, stride=(2, 1), padding="VALID")
    x = net.dense(net.pool(x, "AVERAGE", (1, 2)), 9, depth=5, per_channel=True)
    return net.save(path, net.dense(x, 4, depth=9, activation="RELU"))


def source_indices(metadata):
    return [[op["index"] for op in item["source_ops"]] for item in metadata["functions"]]


def test_both_examples_give_the_bits_of_the_reference_in_every_layer(tmp_path):
    model = conv_pool_network(tmp_path / "net.tflite")
    verdict, metadata = validated(model, "mps2_an386", *BOTH, "--per-layer")
    assert kernels_of(metadata) == ["npu.conv_pool"] * 2 + ["in_out.dense"] * 2
    assert source_indices(metadata) == [[0, 1], [2, 3], [4], [5]]
    assert [layer["verdict"] for layer in verdict["layers"]] == ["agrees"] * 4
    dense = metadata["functions"][2]
    assert dense["plugin"] == {"name": "in_out", "version": "1.0"}
    assert (dense["arguments"][2]["shape"], dense["macs"]) == ([5, 9], 6 * 5 * 9)
    buffers = metadata["memory"]["buffers"]
    assert sorted(b["bytes"] for b in buffers if b["role"] == "scratch") == [16, 20, 36, 156]


def test_the_commands_of_the_readmes_show_the_functions(tmp_path, monkeypatch):
    require_board("mps2_an386")
    for name in ("digits", "plugin_dense", "plugin_accelerator"):
        shutil.copytree(ROOT / "examples" / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / "plugin_dense")
    assert "in_out.dense" in json.dumps(microdeploy("report", "--json").json)
    monkeypatch.chdir(tmp_path / "plugin_accelerator")
    counts = {f["name"]: f["count"] for f in microdeploy("profile", "--json").json["functions"]}
    assert max(counts, key=counts.get) == "pointwise_average_pool_2"


def test_the_custom_operator_is_judged_by_its_numpy_reference():
    folder = ROOT / "examples/plugin_operator"
    runpy.run_path(folder / "make_model.py")
    verdict, metadata = validated(
        Path("despike.tflite"), "host", "--plugin", folder / "median.py", "--per-layer"
    )
    assert kernels_of(metadata)[0] == "median.median_filter"
    assert "with MedianFilter from the plug-in median" in verdict["reference"]
    assert [layer["verdict"] for layer in verdict["layers"]] == ["agrees"] * 2


def test_an_onnx_model_reaches_the_same_plugins():
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 17]>
        net (float[1, 2, 8, 8] x) => (float[1, 3] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, filters)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
            f = Flatten(p)
            y = Gemm<transB = 1>(f, matrix)
        }
    """)
    random = np.random.default_rng(0)
    for name, shape in (("filters", (5, 2, 3, 3)), ("matrix", (3, 80))):
        weights = random.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, "net.onnx")
    np.save("samples.npy", random.normal(0, 1, (16, 1, 2, 8, 8)).astype(np.float32))
    _, metadata = validated(Path("net.onnx"), "host", *BOTH, "--quantize", "samples.npy")
    assert {"npu.conv_pool", "in_out.dense"} <= set(kernels_of(metadata))


def test_two_models_with_one_plugin_link_into_one_firmware(tmp_path):
    require_programs("cc", "nm")
    for seed, name in enumerate(("first", "second")):
        microdeploy(
            "compile", conv_pool_network(tmp_path / f"{name}.tflite", seed), *BOTH, "-o", name
        )
    Path("main.c").write_text(
        '#include "first.h"\n#include "second.h"\nstatic first_t a;\nstatic second_t b;\n'
        "int main(void) { return first_run(&a) || second_run(&b); }\n"
    )
    strict = ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    strict += ["-Ifirst/include", "-Isecond/include"]
    subprocess.run([*strict, "-c", "main.c", *tmp_path.glob("*/src/*.c")], check=True)
    subprocess.run(["cc", *tmp_path.glob("*.o"), "-o", "both"], check=True)
    subprocess.run(["./both"], check=True)
    listing = ["nm", "--extern-only", "--defined-only", "-j", *tmp_path.glob("first*.o")]
    symbols = subprocess.check_output(listing, text=True).split()
    assert "first_plugin_npu_npu_run" in symbols
    assert [name for name in symbols if not name.startswith("first_") and ":" not in name] == []
