"""What TensorFlow's converter writes for pruned models and spectrograms."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from kit.checks import microdeploy, validated
from kit.networks import Network
from kit.tflite_writer import options


def _level(size=0, segments=None, indices=None):
    level = schema.DimensionMetadataT()
    level.denseSize = size
    if segments is not None:
        level.format = schema.DimensionType.SPARSE_CSR
        level.arraySegmentsType = schema.SparseIndexVector.Int32Vector
        level.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
        level.arraySegments, level.arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
        level.arraySegments.values, level.arrayIndices.values = segments, indices
    return level


def _pruned_dense(path, block, columns):
    """Three rows of weights, with two blocks, none and one."""
    net, sparsity = Network(), schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = ([0, 1, 2], [1]) if block > 1 else ([0, 1], None)
    sparsity.dimMetadata = [_level(3), _level(0, [0, 2, 2, 3], columns)]
    sparsity.dimMetadata += [_level(block)] * (block > 1)
    values = np.float32(net.random.normal(size=3 * block))
    stored = net.tensor((3, 4 * block), "float32", data=values, sparsity=sparsity)
    inputs = [
        net.image((1, 4 * block), "float32"),
        net.operator("DENSIFY", [stored], net.like(stored)),
    ]
    settings = options("FullyConnectedOptions")
    return net.save(
        path, net.operator("FULLY_CONNECTED", inputs, net.like(stored, (1, 3)), settings)
    )


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights(block, tmp_path):
    validated(_pruned_dense(tmp_path / "pruned.tflite", block, [0, 3, 2]))


@pytest.mark.parametrize("columns", [[0, 4, 2], [0, 3]])
def test_sparse_weights_that_do_not_fit(columns, tmp_path):
    model = _pruned_dense(tmp_path / "pruned.tflite", 4, columns)
    assert "damaged" in microdeploy("compile", model, status=2).stderr


def _spectrum(net, samples, length):
    inputs = [net.image((3, 1, samples), "float32"), net.constant(np.int32([1, length]))]
    bins = length // 2 + 1
    spectrum = net.operator("RFFT2D", inputs, net.tensor((3, 1, bins), "complex64"))
    return net.reshape(spectrum, (3, bins))


def test_magnitude_spectra(tmp_path):
    net = Network()
    spectra = [_spectrum(net, *sizes) for sizes in ((256, 256), (25, 32), (20, 16))]
    inputs = [net.image((2, 5, 8), "float32"), net.constant(np.int32([8, 4]))]
    spectra.append(net.operator("RFFT2D", inputs, net.tensor((2, 8, 3), "complex64")))
    outputs = [net.operator("COMPLEX_ABS", [x], net.tensor(x.shape, "float32")) for x in spectra]
    validated(net.save(tmp_path / "spectra.tflite", *outputs))


def test_a_spectrum_whose_phase_is_read_is_refused(tmp_path):
    net = Network()
    x = _spectrum(net, 8, 8)
    outputs = [
        net.operator(op, [x], net.tensor(x.shape, "float32")) for op in ("COMPLEX_ABS", "IMAG")
    ]
    result = microdeploy("compile", net.save(tmp_path / "phase.tflite", *outputs), status=2)
    assert "just its magnitude" in result.stderr
