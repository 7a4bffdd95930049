"""A refusal names its cause in the model's terms, and TVM prints nothing beside it."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from kit.checks import assert_matches_reference, microdeploy
from kit.onnx_networks import OnnxGraph
from microdeploy.frontend.onnx.walk import CONVERTERS
from microdeploy.frontend.unexplained import UNEXPLAINED


def refusal(model, command="compile", *options):
    onnx.save(model, "net.onnx")
    return " ".join(microdeploy(command, "net.onnx", *options, status=2).stderr.split())


def relu_model():
    g = OnnxGraph()
    return g.model(g.Relu(g.input(2)))


def _at_the_top(model, stray):
    model.graph.node.insert(0, stray)


def _in_a_branch(model, stray):
    arm = helper.make_graph([stray], "arm", [], [helper.make_empty_tensor_value_info("q")])
    model.graph.node.append(helper.make_node("If", ["x0"], ["z"], then_branch=arm, else_branch=arm))


def _in_a_function(model, stray):
    model.functions.append(helper.make_function("mine", "F", ["x0"], ["q"], [stray], []))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    model.graph.node[0].op_type, model.graph.node[0].domain = "F", "mine"


@pytest.mark.parametrize(
    ("add", "place"),
    [(_at_the_top, ""), (_in_a_branch, " in #1 If 'z'"), (_in_a_function, " in the function 'F'")],
)
@pytest.mark.parametrize("opset", [9, 17])
def test_a_domain_that_is_not_imported(add, place, opset):
    model = relu_model()
    model.opset_import[0].version = opset
    add(model, helper.make_node("Quant", ["x0"], ["q"], domain="finn.general"))
    for command in (["compile"], ["validate", "--board", "host"]):
        assert f"#0 Quant 'q'{place}: the domain 'finn.general'" in refusal(model, *command)


def test_onnx_own_domain_must_be_imported_too():
    model = relu_model()
    model.opset_import[0].domain = "ai.onnx.ml"
    assert "#0 Relu 'Relu0_0': the domain 'ai.onnx'" in refusal(model)


@pytest.mark.parametrize(("imported", "used"), [("ai.onnx", ""), ("", "ai.onnx")])
@pytest.mark.parametrize("opset", [9, 17])
def test_either_name_of_onnx_own_domain(imported, used, opset):
    model = relu_model()
    model.opset_import[0].CopyFrom(helper.make_opsetid(imported, opset))
    model.graph.node[0].domain = used
    onnx.save(model, "net.onnx")
    assert_matches_reference("net.onnx")


CAUSES = {
    "it has 2 inputs, and takes at most 1": lambda g, x: g.Sin(x, x),
    "it takes no attribute 'axes'": lambda g, x: g.Tanh(x, axes=[1]),
    "its attribute 'axis' is FLOAT, and must be INT": lambda g, x: g.Concat(x, x, axis=1.0),
    "its attribute 'axis' is missing": lambda g, x: g.Concat(x, x),
    "is int8, and must be float32 like input 0": lambda g, x: g.Add(x, np.int8(1)),
    "is float32, which ONNX does not allow for its X": lambda g, x: g.BitwiseNot(x),
    "does not allow it on float32[1, 2, 3], float32[2]": lambda g, x: g.Mul(x, [1.0, 2.0]),
    "there is no type 0": lambda g, x: g.Cast(x, to=0),
    "its weights hold NaN": lambda g, x: g.MatMul(x, np.full((3, 1), np.nan)),
    "a variance is negative": lambda g, x: g.BatchNormalization(x, *[[1.0, -1.0]] * 4),
    "int8 has a zero point of another type": lambda g, x: g.QLinearMatMul(
        g.QuantizeLinear(x, 1.0), 1.0, np.uint8(0), np.int8([[1]] * 3), *[1.0, np.uint8(0)] * 2
    ),
    "it needs a list of 3 scales": lambda g, x: g.Resize(x, "", np.ones(127)),
    "its scales or sizes give no shape": lambda g, x: g.Resize(x, "", [1.0, np.inf, 1.0]),
    "it lists a category twice": lambda g, x: g.OneHotEncoder(
        x, cats_int64s=[1, 1], domain="ai.onnx.ml"
    ),
    "it needs a list of 6 pads": lambda g, x: g.Pad(x, np.zeros(1000, np.int64)),
    "one of its weights is infinite": lambda g, x: g.MatMul(x, np.full((3, 1), np.inf)),
    "it names an axis twice": lambda g, x: g.Unsqueeze(x, np.zeros(1000, np.int64)),
    "its limits leave only infinity": lambda g, x: g.Clip(x, np.inf),
    "has no class labels": lambda g, x: g.ZipMap(g.Flatten(x), domain="ai.onnx.ml"),
    "input 1 must hold one number": lambda g, x: g.Clip(x, [1.0, 2.0, 3.0]),
    "input 1 must hold one number, and has 2": lambda g, x: g.Trilu(x, np.int64([0, 1])),
    "its bias [1, 6] does not match its result [1, 4]": lambda g, x: g.Gemm(
        flat := g.Flatten(x), g.weights(6, 4), flat
    ),
    "mode=mirror is not supported": lambda g, x: g.Pad(x, [0] * 6, mode="mirror"),
    "its weights do not match its input": lambda g, x: g.ConvTranspose(x, g.weights(3, 2, 1)),
    "its scales [3] do not fit axis 1 of [1, 2, 3]": lambda g, x: g.QuantizeLinear(x, [1.0] * 3),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_causes(cause, capfd):
    g = OnnxGraph()
    assert cause in refusal(g.model(CAUSES[cause](g, g.input(1, 2, 3))))
    assert capfd.readouterr().err == ""


def test_an_unforeseen_failure_shows_its_own_text_only_when_asked(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Relu", lambda node: [][1])
    message = refusal(relu_model())
    assert f"on float32[2], {UNEXPLAINED}" in message and "index out of range" not in message
    assert "index out of range" in refusal(relu_model(), "compile", "-v")


def test_a_converter_of_tvm_that_gives_up_prints_nothing(capfd):
    g = OnnxGraph(opset=23)
    result = g.RMSNormalization(g.input(2, 3, 4), g.weights(3, 4), axis=1)
    assert_matches_reference(g.save(Path("net.onnx"), result))
    assert capfd.readouterr().err == ""
