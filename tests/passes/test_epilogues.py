"""Which additions, tables and clamps join a convolution. The results stay TFLite Micro's."""

import json

import pytest

from kit.checks import assert_matches_reference
from kit.networks import Network
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.options import CompileOptions

SHAPE = (1, 6, 5, 8)


def residual(net, x):
    return [net.add(x, net.conv(x, 8), activation="RELU")]


def projected_residual(net, x):
    return [net.add(net.conv(net.conv(x, 4), 4), net.conv(x, 4, 1))]


def table_and_clamp(net, x):
    return [net.relu6(net.sigmoid(net.relu6(net.depthwise(x))))]


def clamp_after_residual(net, x):
    return [net.relu6(net.add(net.conv(x, 8, 1), x, name="SUB"))]


def table_behind_a_view(net, x):
    return [net.sigmoid(net.reshape(net.conv(x, 2), (1, 60)))]


def second_reader(net, x):
    y = net.conv(x, 8)
    return [net.sigmoid(y), net.add(y, x)]


def also_an_output(net, x):
    y = net.conv(x, 8)
    return [y, net.add(y, x)]


def subtracted_convolution(net, x):
    return [net.add(x, net.conv(x, 8), name="SUB")]


def two_residuals(net, x):
    return [net.add(net.add(net.conv(x, 8), x), x)]


def model(build, tmp_path):
    net = Network()
    return net.save(tmp_path / "m.tflite", *build(net, net.image(SHAPE)))


def groups(metadata):
    """The operators of each function, by their place in the file."""
    return sorted([op["index"] for op in item["source_ops"]] for item in metadata["functions"])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (residual, [[0, 1]]),
        (projected_residual, [[0], [1], [2, 3]]),
        (table_and_clamp, [[0, 1, 2, 3]]),
        (clamp_after_residual, [[0, 1, 2]]),
        (table_behind_a_view, [[0, 2]]),
        (second_reader, [[0], [1], [2]]),
        (also_an_output, [[0], [1]]),
        (subtracted_convolution, [[0], [1]]),
        (two_residuals, [[0, 1], [2]]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_what_joins_the_convolution(build, expected, tmp_path):
    assert groups(assert_matches_reference(model(build, tmp_path))) == expected


def test_without_fusion_the_addition_stays_apart(tmp_path):
    options = CompileOptions("net", find_cpu("generic"), fuse=False)
    library = compile_model(model(residual, tmp_path), options)
    assert groups(json.loads(library["metadata.json"])) == [[0], [1]]
