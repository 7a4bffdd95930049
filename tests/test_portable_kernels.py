"""The kernels for CPUs without SIMD, against TensorFlow Lite Micro."""

import pytest

from tests.support import layer_cases
from tests.support.checks import assert_matches_reference, kernels_of


@pytest.mark.parametrize("case", layer_cases.INT8_CASES)
def test_int8_is_bit_equal(case, tmp_path):
    metadata = assert_matches_reference(case(tmp_path / "case.tflite"))
    assert any(name.startswith("portable") for name in kernels_of(metadata))
