"""The layers' own definitions, with every tuned kernel taken away."""

import pytest

from kit import layer_cases
from kit.checks import assert_matches_reference, kernels_of
from kit.networks import Network
from microdeploy import kernels


@pytest.fixture(autouse=True)
def _no_tuned_kernels(monkeypatch):
    monkeypatch.setattr(kernels, "_INSTRUCTION_SETS", ())


@pytest.mark.parametrize("case", layer_cases.INT8_CASES)
def test_int8_is_bit_equal(case, tmp_path):
    metadata = assert_matches_reference(case(tmp_path / "case.tflite"))
    assert set(kernels_of(metadata)) == {"tvm_loops"}


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("case", layer_cases.INT8_CASES[:4])
def test_other_types(case, dtype, tmp_path):
    assert_matches_reference(case(tmp_path / "case.tflite", dtype))


def test_softmax_over_many_scales_and_lengths(tmp_path):
    net = Network()
    cases = [(0.004, 7, 1.0), (0.05, 100, 1.0), (0.3, 12, 1.0), (2.5, 2, 1.0), (0.1, 1, 0.5)]
    outputs = [net.softmax(net.input((30, n), "int8", scale, 3), beta) for scale, n, beta in cases]
    outputs.append(net.softmax(net.image((3, 9), "float32"), 1.7))
    assert_matches_reference(net.save(tmp_path / "softmax.tflite", *outputs))
