"""Labels that are strings, judged by ONNX Runtime on the file as it is."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from kit.checks import microdeploy
from kit.native import run_natively
from kit.onnx_networks import OnnxGraph
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.frontend import load_model
from microdeploy.options import CompileOptions

ML = {"domain": "ai.onnx.ml"}
# Not in the order in which a map sorts them.
NAMES = ("walk", "idle", 'fäll "*/')
OPTIONS = CompileOptions("model", find_cpu("generic"))


def by_classifier(g, x):
    weights = {"coefficients": g.weights(3, 4).ravel().tolist(), "intercepts": [0.0] * 3}
    label, scores = g.LinearClassifier(x, classlabels_strings=NAMES, outputs=2, **weights, **ML)
    return g.Identity(label), g.ZipMap(g.Softmax(scores), classlabels_strings=NAMES, **ML)


def by_table(g, x):
    scores = g.dense(x, 3, 4)
    label = g.ArrayFeatureExtractor(np.array(NAMES, object), g.ArgMax(scores, axis=1), **ML)
    return g.Cast(g.Reshape(label, [-1]), to=onnx.TensorProto.STRING), g.Softmax(scores)


@pytest.mark.parametrize("build", [by_classifier, by_table])
def test_a_label_is_the_number_of_its_class(build, tmp_path):
    g = OnnxGraph()
    path = g.save(tmp_path / "model.onnx", *build(g, g.input(1, 4)))
    assert [port.class_names for port in load_model(path, OPTIONS).outputs] == [NAMES, NAMES]
    rows = np.float32(g.random.normal(size=(20, 1, 1, 4)))
    results = run_natively(compile_model(path, OPTIONS), tmp_path, rows)
    session = onnxruntime.InferenceSession(path)
    for (row,), (label, scores) in zip(rows, results, strict=True):
        (name,), (shares,) = session.run(None, {"x0": row})
        assert NAMES[label.item()] == name
        wanted = [shares[name] for name in NAMES] if isinstance(shares, dict) else shares
        np.testing.assert_allclose(scores[0], wanted, 1e-5)
    assert {label.item() for label, _ in results} == {0, 1, 2}


def test_other_work_on_strings_is_refused(tmp_path):
    g = OnnxGraph(19)
    label, _ = by_classifier(g, g.input(1, 4))
    path = g.save(tmp_path / "model.onnx", g.Equal(label, np.array(["idle"], object)))
    message = microdeploy("compile", path, "--cpu", "generic", status=2).stderr
    assert "#4 Equal 'Equal4_0' computes with strings" in message


def test_the_names_survive_quantisation(tmp_path):
    g = OnnxGraph()
    path = g.save(tmp_path / "model.onnx", *by_table(g, g.input(1, 4)))
    np.save("calibration.npy", g.random.normal(size=(10, 4)))
    metadata = microdeploy("compile", path, "--quantize", "calibration.npy", "--json").json
    assert [tuple(port["class_names"]) for port in metadata["outputs"]] == [NAMES, NAMES]


def test_a_cut_may_keep_the_map_of_scores(tmp_path):
    g = OnnxGraph()
    label, scores = by_classifier(g, g.input(1, 4))
    path = g.save(tmp_path / "model.onnx", label, scores)
    (port,) = load_model(path, replace(OPTIONS, outputs=(scores,))).outputs
    assert (port.name, port.shape, port.class_names) == (scores, (1, 3), NAMES)


def test_a_classifier_without_an_int8_form_says_so(tmp_path):
    g = OnnxGraph()
    path = g.save(tmp_path / "model.onnx", by_classifier(g, g.input(1, 4))[0])
    np.save("x.npy", g.random.normal(size=(4, 4)))
    said = microdeploy("compile", path, "--outputs", "op:0", "--quantize", "x.npy").stderr
    assert "--quantize changes nothing" in said
