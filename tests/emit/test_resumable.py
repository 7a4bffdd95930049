"""Streamed and stepwise libraries, in C and over serial. The rig adds wrong calls to every run."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

from kit import strict_cases
from kit.checks import assert_matches_reference, compiled, microdeploy, require_board
from kit.native import loaded
from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from kit.recurrent import handle
from kit.rig import SANITIZED, Build, Case, faults_of
from kit.small_models import dense_model, running_sum
from microdeploy.cpus import find_cpu
from microdeploy.options import CompileOptions
from microdeploy.validate.references import Referee


def dense_layers(stem, dtype="int8"):
    """The parts are uneven, and one layer has a residual in its epilogue."""
    net = Network(1)
    x = net.dense(net.image((1, 70), dtype), 37, per_channel=True)
    return net.save(stem.with_suffix(".tflite"), net.add(x, net.dense(x, 37)))


def float_dense_layers(stem):
    return dense_layers(stem, "float32")


def signal(stem):
    g = OnnxGraph()
    x = g.MaxPool(g.Relu(g.conv(g.input(1, 3, 90), 5, 3, 4, pads=[2, 1])), kernel_shape=[3])
    return g.save(stem.with_suffix(".onnx"), g.conv(x, 2, 5, 3, strides=[2], dilations=[2]))


def scaled_picture(stem, channels=3):
    """Channels first, and normalised in the graph."""
    g, mean = OnnxGraph(), np.linspace(0.1, 0.5, channels).reshape(1, -1, 1, 1)
    x = g.Sub(g.Div(g.Cast(g.input(1, channels, 24, 10, dtype="uint8"), to=1), 255.0), mean)
    return g.save(stem.with_suffix(".onnx"), g.conv(x, 2, channels, 3, 3, strides=[2, 2]))


def scaled_grey_picture(stem):
    return scaled_picture(stem, 1)


def flat_input(stem):
    net = Network(2)
    x = net.reshape(net.image((1, 240)), (1, 24, 10, 1))
    return net.save(stem.with_suffix(".tflite"), net.conv(x, 2, stride=2))


def wide_rows(stem):
    """One row of each layer is too long for a step, and so are the plain loops after them."""
    net = Network(3)
    x = net.conv(net.image((1, 4, 23, 3)), 4, stride=(1, 2))
    x = net.pool(net.add(x, net.conv(net.depthwise(x, 5), 4, 1)), "MAX", 3, stride=1)
    return net.save(stem.with_suffix(".tflite"), x, net.softmax(net.reshape(x, (20, 4))))


# With its rows, if it has no need of them all at once.
MODELS = {
    dense_layers: None,
    wide_rows: None,
    float_dense_layers: None,
    signal: 90,
    scaled_picture: 24,
    scaled_grey_picture: 24,
    flat_input: 24,
    strict_cases.control_flow: None,
    strict_cases.state: None,
}


@pytest.mark.parametrize(
    "build",
    [Build("generic", "gcc", f"-O0 {SANITIZED}"), Build("cortex-m4", "gcc", "-O0")],
    ids=str,
)
def test_both_options_give_the_references_results(build, tmp_path):
    require_board(build.board_name)
    cases = []
    with Referee() as referee:
        for model, rows in list(MODELS.items())[: None if build.cpu == "generic" else 2]:
            options = {"stream_input": True, "stepwise": True, "step_cycles": 1500}
            options = CompileOptions(model.__name__, find_cpu(build.cpu), **options)
            cases.append(Case.of(model(tmp_path / model.__name__), options, referee.expected))
            stream, steps = (cases[-1].metadata[key] for key in ("stream", "steps"))
            assert not rows or stream["buffered_rows"] < stream["rows"] == rows, model
            assert "dense" not in model.__name__ or not steps["oversized"]
    by_columns = [f for f in cases[1].functions if f.arguments[-1].role == "column_count"]
    assert {"conv", "depthwise", "softmax"} <= {f.name.split("_")[0] for f in by_columns}
    assert not faults_of(cases, build, tmp_path)


def sum_in_place(path, size):
    """Its sum goes straight into the state, an element a step."""
    net = Network()
    x, variable = net.image((1, size), "float32"), handle(net, "sum")
    before = net.operator("READ_VARIABLE", [variable], net.like(x))
    result = net.add(net.add(before, x), net.constant(np.zeros((1, size), np.float32)), name="SUB")
    net.operator("ASSIGN_VARIABLE", [variable, net.add(x, before)], [])
    return net.save(path, result)


@pytest.mark.parametrize("build", [running_sum, sum_in_place])
def test_a_run_that_has_changed_the_state_cannot_be_abandoned(build, tmp_path):
    compiled(build(tmp_path / "sum.tflite", 2), "--step-cycles", 1, "--name", "model")
    library, model = loaded(Path("library"))
    values = ctypes.cast(library.model_input(model, 0), ctypes.POINTER(ctypes.c_float))
    total = ctypes.cast(library.model_output(model, 0), ctypes.POINTER(ctypes.c_float))
    added = 0
    # Tries to begin again after each number of steps, and else finishes the run.
    for steps in range(8):
        values[0] = 1
        assert library.model_begin(model) == 0
        statuses = [library.model_step(model) for _ in range(steps)]
        if 0 in statuses or library.model_begin(model) == -1:
            while library.model_step(model) > 0:
                pass
            added += 1
    values[0] = 1
    assert library.model_run(model) == 0 and total[0] == added + 1 and 0 < added < 8
    assert library.model_step(model) == -1


def test_commands_stream_over_serial_without_the_frame():
    model, flags = scaled_picture(Path("picture")), ("--stream-input", "--step-cycles", 9000)
    metadata = assert_matches_reference(model, "host", *flags, "--per-layer", samples=2)
    assert metadata["stream"]["channels_first"] and metadata["inputs"][0]["shape"] == [1, 3, 24, 10]
    assert "rows[2 * PICTURE_INPUT0_ROW_BYTES]" in Path("picture-host/app/main.c").read_text()
    flags += ("--board", "host", "-o", "picture-host")
    profile = microdeploy("profile", model, *flags, "--json").json
    calls = {function["name"]: function["calls"] for function in profile["functions"]}
    assert calls["receive"] >= 12 and min(calls.values()) > 0
    said = microdeploy("monitor", model, *flags, "--app", "standalone", "--until", "done").stdout
    assert len(re.search("output 0:(.*)", said)[1].split()) == 2 * 11 * 4


def test_the_report_says_what_cannot_be_streamed_or_split():
    flags = ("--cpu", "cortex-m4", "--stream-input", "--step-cycles", 10)
    result = microdeploy("report", dense_model(Path("dense.tflite")), *flags)
    assert "The longest step is an estimated" in " ".join(result.stdout.split())
    assert re.search("saves dense no RAM.*kept whole for dense_0", result.stderr)
    assert re.search("cannot be split into steps of 10 cycles.*dense_0", result.stderr)


@pytest.mark.parametrize(
    ("flags", "named"),
    [(["--app", "mlperf-tiny"], "mlperf-tiny"), (["--microtvm-api"], "microTVM")],
)
def test_what_needs_the_whole_input_is_refused(flags, named):
    model = dense_model(Path("dense.tflite"))
    said = microdeploy("compile", model, "--stream-input", *flags, status=2).stderr
    assert named in said and "--stream-input" in said


def test_a_switch_that_is_off_overrides_the_settings_that_imply_it():
    Path("microdeploy.toml").write_text('camera = "grey"\ncamera_size = "8x8"\nstep_cycles = 500')
    model = dense_model(Path("dense.tflite"))
    assert "stream" not in (metadata := compiled(model, "--no-stream-input"))
    assert metadata["steps"]["bound_cycles"] == 500
    assert "steps" not in compiled(model, "--no-stream-input", "--no-stepwise")
