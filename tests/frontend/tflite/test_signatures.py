"""`--signature`, judged by LiteRT's runner for that signature."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from kit.checks import compiled, microdeploy, require_board
from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from kit.small_models import dense_model
from kit.tflite_writer import options


@pytest.fixture
def model():
    """`step` branches to a subgraph of its own, or to that of `reset`."""
    net = Network()
    step, arm = Network(1, net), Network(2, net)
    x, flag = step.image((1, 3), "float32"), step.input((1,), "bool")
    arm.returns(arm.dense(arm.image((1, 3), "float32"), 2))
    settings = options("IfOptions", thenSubgraphIndex=arm.index, elseSubgraphIndex=net.index)
    step.returns(step.operator("IF", [flag, x], step.like(x, (1, 2)), settings), step.add(x, x))
    result = net.dense(net.image((1, 3), "float32"), 2)
    net.returns(result)
    net.sign("reset", ["seed"], ["state"])
    step.sign("step", ["x", "flag"], ["y", "doubled"])
    return net.save(Path("two.tflite"), result)


@pytest.mark.parametrize("flag", [False, True])
def test_the_named_signature_is_compiled(model, flag):
    require_board("host")
    feeds = {"x": np.float32([[1, -2, 3]]), "flag": np.array([flag])}
    expected = Interpreter(str(model)).get_signature_runner("step")(**feeds)
    np.savez("in.npz", **feeds)
    files = "--input", "in.npz", "--output", "out.npz"
    result = microdeploy("run", model, "--board", "host", "--signature", "step", *files)
    assert "--signature" not in result.stderr
    with np.load("out.npz") as actual:
        assert list(actual) == ["y", "doubled"]
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name].reshape(values.shape), values, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("reset", {(0, "FULLY_CONNECTED")}),
        ("step", {(0, "IF"), (0, "ADD"), (1, "FULLY_CONNECTED"), (2, "FULLY_CONNECTED")}),
    ],
)
def test_only_its_operators_are_reported(model, name, operators):
    metadata = compiled(model, "--signature", name)
    found = [op for function in metadata["functions"] for op in function["source_ops"]]
    found += metadata["eliminated_ops"]
    assert {(op.get("subgraph", 0), op["type"]) for op in found} == operators


def test_the_signatures_left_out_are_named(model):
    warning = " ".join(microdeploy("compile", model).stderr.split())
    assert "'reset', is compiled, and not 'step'. Choose with --signature" in warning


def test_a_signature_that_is_not_there(model):
    g = OnnxGraph()
    reasons = {
        model: "Did you mean 'step'? Its signatures are: reset, step.",
        dense_model(Path("plain.tflite")): "It has no signatures.",
        g.save(Path("net.onnx"), g.Relu(g.input(2))): "Only TensorFlow Lite files have any.",
    }
    for path, reason in reasons.items():
        message = microdeploy("compile", path, "--signature", "stop", status=2).stderr
        assert "has no signature 'stop'" in message and reason in " ".join(message.split())
