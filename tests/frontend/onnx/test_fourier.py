"""DFT and STFT, against ONNX Runtime and, at long and awkward lengths, against NumPy."""

import json
from itertools import product

import numpy as np
import pytest

from kit.checks import assert_matches_reference, compiled, microdeploy
from kit.native import run_natively
from kit.onnx_networks import OnnxGraph
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.options import CompileOptions


def test_every_form_agrees_with_onnx_runtime(tmp_path):
    g = OnnxGraph(opset=17)
    real, both = g.input(2, 12, 7, 1), g.input(2, 12, 7, 2)
    outputs = [
        g.DFT(x, axis=1 + inverse, inverse=inverse) for x, inverse in product((real, both), (0, 1))
    ]
    outputs += [g.DFT(real, length, onesided=1) for length in (5, 16)]
    # In float, ONNX Runtime itself is outside the tolerance here.
    outputs.append(g.DFT(g.input(1, 100, 1), 1554))
    sound = g.input(2, 100, 1)
    outputs += [g.STFT(sound, 7, g.weights(20)), g.STFT(sound, 30, "", 15, onesided=0)]
    outputs.append(g.STFT(g.input(1, 40, 2), 8, "", 16, onesided=0))
    assert_matches_reference(g.save(tmp_path / "forms.onnx", *outputs), samples=2)


def test_awkward_lengths_agree_with_numpy(tmp_path):
    g, random = OnnxGraph(opset=20), np.random.default_rng(0)
    real, both = (np.float32(random.normal(size=(2, 1001, parts))) for parts in (1, 2))
    x, z, numbers = g.input(*real.shape), g.input(*both.shape), both[..., 0] + 1j * both[..., 1]
    wanted = {}
    for length in (1, 2, 154, 1001, 2 * 509, 4096):
        wanted[g.DFT(x, length, onesided=1)] = np.fft.rfft(real[..., 0], length)
        wanted[g.DFT(z, length, onesided=1, inverse=1)] = np.fft.irfft(numbers, length)
    wanted[g.DFT(z, 630, 1, inverse=1)] = np.fft.ifft(numbers, 630)
    options = CompileOptions("model", find_cpu("generic"))
    files = compile_model(g.save(tmp_path / "lengths.onnx", *wanted), options)
    (results,) = run_natively(files, tmp_path, [[real, both]])
    ports = json.loads(files["metadata.json"])["outputs"]
    for port, parts, expected in zip(ports, results, wanted.values(), strict=True):
        actual = parts.reshape(port["shape"]) @ np.array([1, 1j])[: port["shape"][-1]]
        np.testing.assert_allclose(actual, expected, 0, 5e-6 * np.abs(expected).max())


def test_a_length_that_factors_takes_no_quadratic_time(tmp_path):
    def cycles(length):
        g = OnnxGraph(opset=20)
        model = g.save(tmp_path / f"n{length}.onnx", g.DFT(g.input(1, length, 2)))
        (function,) = compiled(model, "--cpu", "cortex-m4", out=f"n{length}")["functions"]
        return function["estimated_cycles"]

    prime = cycles(1009)
    assert cycles(1000) < prime / 100
    assert cycles(7 * 11 * 13) < prime / 20


@pytest.mark.parametrize(
    ("build", "phrase"),
    [
        (lambda g: g.DFT(g.input(1, 8, 1), 2**20), "must be from 1 to 65,536"),
        (lambda g: g.DFT(g.input(1, 8, 3)), "1 or 2 elements"),
        (lambda g: g.DFT(g.input(1, 8, 2), onesided=1), "real input"),
        (lambda g: g.STFT(g.input(1, 8, 1), 0, "", 4), "frame_step"),
        (lambda g: g.STFT(g.input(1, 8, 1), 2, "", 9), "do not fit"),
    ],
)
def test_what_has_no_meaning_is_refused(build, phrase, tmp_path):
    g = OnnxGraph(opset=20)
    model = g.save(tmp_path / "bad.onnx", g.Neg(build(g)))
    assert phrase in microdeploy("compile", model, status=2).stderr
