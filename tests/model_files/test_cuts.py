"""`--inputs` and `--outputs`, and the errors that advise them."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from kit.checks import assert_matches_reference, compiled, microdeploy, require_board
from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from kit.recurrent import handle
from microdeploy import Deployment, InputError
from microdeploy.cutting import cut_of
from microdeploy.stages.settings import resolve_settings

FUSED = "model/conv/Relu;model/conv/BiasAdd, model/conv/Conv2D"


def residual(path=Path("net.tflite"), has_strange_ends=False):
    """CONV_2D twice, ADD and FULLY_CONNECTED, between two operators that may be custom ones."""
    net = Network()
    x = net.image((1, 5, 4, 3), name="image")
    x = net.operator("Denoise" if has_strange_ends else "RELU", [x], net.like(x))
    y = net.conv(x, 4, activation="RELU")
    z = net.conv(y, 4)
    total = net.add(y, z)
    scores = net.dense(total, 3)
    result = net.operator("Decode" if has_strange_ends else "RELU", [scores], net.like(scores))
    for tensor, name in {x: "clean", y: FUSED, z: "twin", total: "twin", scores: "logits"}.items():
        net.graph.tensors[tensor.index].name = name
    net.returns(result)
    net.sign("serving_default", ["picture"], ["answer"])
    return net.save(path, result)


def stack(has_strange_ends=False):
    g = OnnxGraph()
    x = g.input("batch", 4)
    x = g.Scramble(x, domain="com.example") if has_strange_ends else g.Neg(x)
    y = g.Relu(g.dense(x, 5, 4))
    scores = g.dense(y, 3, 5)
    result = g.Decode(scores, domain="com.example") if has_strange_ends else g.Softmax(scores)
    return g.save(Path("net.onnx"), result)


def operators(model, **options):
    settings = resolve_settings(model, needs_board=False, **options)
    return list(cut_of(model, settings.options).operators)


def sources(metadata):
    return sorted({op["index"] for item in metadata["functions"] for op in item["source_ops"]})


def advised(model, *flags):
    """The first flags that a refusal gives."""
    said = microdeploy("compile", model, *flags, status=2).stderr
    return shlex.split(re.search(r"^  (--.*?) +\(keeps", said, re.M)[1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"outputs": FUSED}, [0, 1]),
        ({"outputs": f"{FUSED},logits"}, [0, 1, 2, 3, 4]),
        ({"outputs": f"clean, {FUSED}"}, [0, 1]),
        ({"outputs": ["op:2", "clean"]}, [0, 1, 2]),
        ({"inputs": FUSED}, [2, 3, 4, 5]),
        ({"inputs": "op:1,op:2", "outputs": "answer"}, [3, 4, 5]),
        ({"inputs": "picture", "outputs": "clean"}, [0]),
    ],
)
def test_ways_to_name_a_tensor(options, expected):
    assert operators(residual(), **options) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"outputs": "logit"}, r"no tensor 'logit'.\nDid you mean .*\n  op:4  'logits'"),
        ({"outputs": "conv/BiasAdd"}, "op:1  'model/conv/Relu;"),
        ({"outputs": "#3"}, "give op:3"),
        ({"outputs": "y.npz"}, "For a file, give --output"),
        ({"outputs": "twin"}, "2 of its tensors .*\n.*op:2, op:3"),
        ({"outputs": "logits,op:4"}, "twice"),
        ({"outputs": "t3"}, "is a constant"),
        ({"outputs": "picture"}, "leaves no operator"),
        ({"inputs": "answer"}, "leaves no operator"),
        ({"inputs": "op:2"}, "also read 'op:1'.\nGive --inputs op:2,op:1"),
        ({"inputs": "logits", "outputs": "clean"}, "which no output of the cut needs"),
        ({"inputs": "logits", "outputs": "clean,answer"}, "'clean' needs operators from before"),
        ({"inputs": "logits", "outputs": "logits"}, "both name 'logits'"),
    ],
)
def test_a_cut_that_cannot_be_made(options, expected):
    with pytest.raises(InputError, match=expected):
        operators(residual(), **options)


def test_the_tensors_of_a_model_that_does_not_compile():
    rows = microdeploy("tensors", residual(has_strange_ends=True), "--json").json
    assert [row["place"] for row in rows] == ["input:0", *(f"op:{at}" for at in range(6))]
    assert (rows[2]["name"], rows[2]["shape"], rows[-1]["alias"]) == (FUSED, [1, 5, 4, 4], "answer")
    assert re.search(r"op:2 +Relu +float32 +1x5 +Relu2_0", microdeploy("tensors", stack()).stdout)


def test_shapes_after_operators_for_which_onnx_infers_none():
    g = OnnxGraph()
    x = g.Scaler(g.input("batch", 4, dtype="int64"), scale=[2.0], offset=[0.0], domain="ai.onnx.ml")
    steps = (0.1, np.uint8(0))
    x = g.QuantizeLinear(x, *steps)
    x = g.QLinearAdd(x, *steps, np.ones((3, 1), "uint8"), *steps, *steps, domain="com.microsoft")
    listed = Deployment(g.save("net.onnx", g.DequantizeLinear(x, *steps))).tensors()
    found = [(tensor.dtype, tensor.shape) for tensor in listed[1:4]]
    assert found == [("float32", (1, 4)), ("uint8", (1, 4)), ("uint8", (3, 4))]


def test_a_cut_tflite_model_gives_what_the_whole_has_inside():
    require_board("host")
    whole = Interpreter(
        str(residual(Path("whole.tflite"))),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    whole.allocate_tensors()
    whole.set_tensor(0, np.random.default_rng(0).integers(-128, 128, (1, 5, 4, 3), np.int8))
    whole.invoke()
    inside = {item["name"]: whole.get_tensor(item["index"]) for item in whole.get_tensor_details()}
    Path("microdeploy.toml").write_text(f'inputs = "clean"\noutputs = ["op:3", "{FUSED}"]')
    done = Deployment(residual(has_strange_ends=True)).run(inside["clean"])
    assert [x.tolist() for x in done.samples[0]] == [inside[x].tolist() for x in ("twin", FUSED)]
    assert sources(done.metadata) == [1, 2, 3]
    reasons = {op["index"]: op["reason"] for op in done.metadata["eliminated_ops"]}
    assert reasons == dict.fromkeys((0, 4, 5), "outside the cut")


def test_a_cut_onnx_model_gives_what_the_whole_has_inside():
    require_board("host")
    x = np.float32([[1, -2, 3, 0.5], [0, 1, 2, 3]])
    (expected,) = onnxruntime.InferenceSession(stack()).run(None, {"x0": x})
    part = Deployment("net.onnx", input_shape={"x0": (2, 4)})
    ((hidden,),) = part.run(x, outputs="Relu2_0").samples
    done = part.run(hidden, inputs="Relu2_0")
    assert hidden.shape == (2, 5) and sources(done.metadata) == [3, 4]
    assert done.samples[0][0] == pytest.approx(expected, abs=1e-6)


def test_the_advised_cut_validates_layer_by_layer_and_has_its_own_golden_file():
    model = residual(has_strange_ends=True)
    flags = advised(model)
    assert flags == ["--inputs", "clean", "--outputs", "logits"]
    assert advised(model, "--inputs", FUSED) == ["--inputs", "op:1", "--outputs", "logits"]
    require_board("host")
    saved = microdeploy(
        "validate", model, *flags, "--per-layer", "--save-golden", "g.npz", "--json"
    )
    layers = saved.json["layers"]
    assert "TFLite Micro" in saved.json["reference"] and layers[0]["source_ops"][0]["index"] == 1
    assert {layer["verdict"] for layer in layers} == {"agrees"}
    microdeploy("validate", model, "--inputs", "op:0", "--outputs", "op:4", "--golden", "g.npz")
    other = microdeploy("validate", model, *flags[:3], "op:3", "--golden", "g.npz", status=2)
    assert "was saved with --inputs clean --outputs logits" in other.stderr


def test_the_advised_cut_of_an_onnx_model():
    model = stack(has_strange_ends=True)
    flags = advised(model)
    assert flags == ["--inputs", "Scramble0_0", "--outputs", "Gemm3_0"]
    # Nothing tells the shape of a custom operator's result.
    assert "--input-shape Scramble0_0=" in microdeploy("compile", model, *flags, status=2).stderr
    flags += ["--input-shape", "Scramble0_0=1,4"]
    assert sources(assert_matches_reference(model, "host", *flags, "--per-layer")) == [1, 2, 3]
    np.save("x.npy", np.random.default_rng(0).normal(size=(8, 4)))
    (output,) = compiled(model, *flags, "--quantize", "x.npy")["outputs"]
    assert (output["name"], output["shape"]) == ("Gemm3_0", [1, 3])


def test_a_variable_inside_the_cut_is_still_set():
    net = Network()
    x = net.image((1, 2), "float32")
    variable = handle(net, "sum")
    before = net.operator("READ_VARIABLE", [variable], net.like(x))
    net.operator("ASSIGN_VARIABLE", [variable, net.add(before, x)], [])
    product = net.add(before, x, name="MUL")
    model = net.save(Path("net.tflite"), net.operator("Decode", [product], net.like(x)))
    require_board("host")
    done = Deployment(model, outputs="op:4").run(np.float32([[1, 2], [3, 4], [1, 1]]))
    assert [sample[0].tolist() for sample in done.samples] == [[[0, 0]], [[3, 8]], [[4, 6]]]


def test_a_format_that_cannot_be_cut():
    Path("net.relax").write_bytes(b"microdeploy Relax module\n")
    said = microdeploy("tensors", "net.relax", status=2).stderr
    assert "a Relax module" in said and "take TensorFlow Lite and ONNX" in said
