"""The MLPerf Tiny application under QEMU, driven as the benchmark's runner drives it."""

import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy, require_board
from kit.networks import Network
from kit.relay import firmware_command
from kit.small_models import dense_model
from microdeploy.device.emulator import emulate
from microdeploy.validate.references import expected_outputs
from microdeploy.validate.references.runtime import Job


class Runner:
    def __init__(self, port):
        self.port, port.timeout = port, 60
        self.boot = self.reply()

    def reply(self):
        *lines, ready, _ = self.port.read_until(b"m-ready\r\n").decode().split("\r\n")
        assert ready == "m-ready"
        return lines

    def send(self, command):
        self.port.write(f"{command}%".encode())
        return self.reply()

    def load(self, data):
        assert self.send(f"db load {len(data)}") == [f"m-[Expecting {len(data)} bytes]"]
        replies = [self.send(f"db {data[i : i + 31].hex()}") for i in range(0, len(data), 31)]
        assert replies[-1] == ["m-load-done"] and not any(replies[:-1])


@contextmanager
def runner_for(model, board, *flags, emulator=()):
    require_board("mps2_an386")
    built = microdeploy("build", model, "--board", board, "--app", "mlperf-tiny", *flags, "--json")
    with emulate([*firmware_command(board, built.json["firmware"]), *emulator]) as emulation:
        yield Runner(emulation.port)


def results(line):
    return [float(text) for text in re.fullmatch(r"m-results-\[(.*)\]", line)[1].split(",")]


def model_with(inputs, outputs):
    """The file, and the quantisation of its two ends."""
    net = Network()
    x = net.image((1, inputs))
    y = net.dense(net.dense(x, 8), outputs)
    return net.save(Path("model.tflite"), y), x, y


def reference(model, y, values):
    (output,) = expected_outputs(Job(model, [[np.int8(values).reshape(1, -1)]], 1)).outputs[0]
    return (output.ravel().astype(float) - y.zero_point) * y.scale


@pytest.mark.parametrize(("name", "size", "offset"), [("kws01", 490, 0), ("ic01", 3072, 128)])
def test_a_classifier(name, size, offset):
    model, _, y = model_with(size, 10)
    values = np.random.default_rng(0).integers(-128, 128, size)
    sent = (values + offset).astype(np.uint8).tobytes()
    with runner_for(model, "mps2_an386") as runner:
        mode, lap, done = runner.boot
        assert (mode, lap[:9], done) == ("m-timestamp-mode-performance", "m-lap-us-", "m-init-done")
        assert runner.send("name") == ["m-name-dut-[microdeploy]"]
        assert runner.send("profile")[1] == f"m-model-[{name}]"
        runner.load(sent)
        *lines, start, end, done, result = runner.send("infer 3 2")
        assert lines == ["m-warmup-start-2", "m-warmup-done", "m-infer-start-3"]
        assert int(start.removeprefix("m-lap-us-")) < int(end.removeprefix("m-lap-us-"))
        assert results(result) == pytest.approx(reference(model, y, values), abs=0.0006)
        assert (done, runner.send("results")) == ("m-infer-done", [result])
        assert runner.send("infer 1")[0] == "m-warmup-start-10"
        if name == "kws01":
            printed = "".join(line.removeprefix("m-buffer") for line in runner.send("db print"))
            assert bytes.fromhex(printed.replace("-", "")) == sent
            bad = ["what", "", "infer 0", "infer x", "db", "db 00", "db load 99999", "x" * 200]
            for command in bad:
                assert re.fullmatch(r"e-\[.+\]", runner.send(command)[0]), command


def test_anomaly_detection_takes_floats_and_reports_one_error():
    model, x, y = model_with(640, 640)
    steps = np.random.default_rng(0).integers(-100, 100, 640)
    features = np.float32((steps + 0.3) * x.scale)
    error = np.mean((reference(model, y, steps + x.zero_point) - features) ** 2)
    with runner_for(model, "mps2_an386") as runner:
        runner.load(features.tobytes())
        assert results(runner.send("infer 2 0")[-1]) == pytest.approx([error], abs=0.001)


def test_a_benchmark_whose_data_does_not_fit_the_model_is_refused():
    flags = ["--app", "mlperf-tiny", "--benchmark", "kws01"]
    said = microdeploy("generate", dense_model(Path("dense.tflite")), *flags, status=2).stderr
    assert "kws01 490 elements" in said


def test_energy_mode_pulses_the_pin():
    model = dense_model(Path("dense.tflite"))
    trace = ["-trace", "nrf51_gpio_update_output_irq", "-D", "pins.log"]
    with runner_for(model, "bbc_microbit", "--energy", emulator=trace) as runner:
        assert runner.boot == ["m-timestamp-mode-energy", "m-init-done"]
        runner.load(bytes(16))
        assert not any("m-lap" in line for line in runner.send("infer 1 0"))
    levels = re.findall(r"line 3 value (\d)", Path("pins.log").read_text())
    # One at boot, and two around the inference.
    assert "".join(levels) == "010101"
    assert "-DMD_BAUD=9600" in next(Path("build").rglob("Makefile")).read_text()
    without = ["generate", model, "--board", "mps2_an386", "--app", "mlperf-tiny", "--energy"]
    assert "timestamp_pin" in microdeploy(*without, status=2).stderr
