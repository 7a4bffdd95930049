"""Accuracy, for each way in which a model names a class."""

from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy, require_board
from kit.onnx_networks import OnnxGraph
from microdeploy import Deployment, InputError
from microdeploy.stages.inputs import read_validation_data
from microdeploy.stages.settings import resolve_settings
from microdeploy.validate.labels import Accuracy

ML = {"domain": "ai.onnx.ml"}
# Their largest values are at 0, 1, 2 and 2. Their first values serve as a lone score.
SAMPLES = np.float32([[0.9, 0, 0], [0.25, 1, 0], [-0.5, 0, 1], [0.1, 0, 1]])
FIRST = np.float32([[1, 0, 0]])


def linear_classifier(g, x, classes=(0, 1, 2)):
    weights = {"coefficients": np.eye(3).ravel().tolist(), "intercepts": [0.0] * 3}
    return g.LinearClassifier(x, classlabels_ints=classes, outputs=2, **weights, **ML)


def perceptron(g, x):
    """As skl2onnx ends one."""
    scores = g.Softmax(x)
    label = g.ArrayFeatureExtractor(np.int32([10, 20, 30]), g.ArgMax(scores, axis=1), **ML)
    return g.Cast(g.Reshape(label, [-1]), to=7), scores


MODELS = {
    "linear": linear_classifier,
    "listed": lambda g, x: linear_classifier(g, x, (-1, 5, 7)),
    "perceptron": perceptron,
    "argmax": lambda g, x: [g.ArgMax(x, axis=1)],
    "float_argmax": lambda g, x: [g.Cast(g.ArgMax(x, axis=1), to=1)],
    "scores": lambda g, x: [g.Softmax(x)],
    "logit": lambda g, x: [g.Gemm(x, FIRST, transB=1)],
    "probability": lambda g, x: [g.Sigmoid(g.Gemm(x, FIRST, transB=1))],
    "tanh": lambda g, x: [g.Tanh(g.Gemm(x, FIRST, transB=1))],
    "two_heads": lambda g, x: [g.Neg(x), g.Softmax(x)],
    "positions": lambda g, x: [g.ArgMax(g.Concat(x, g.Neg(x), axis=0), axis=1)],
}


def save(name):
    graph = OnnxGraph()
    return graph.save(f"{name}.onnx", *MODELS[name](graph, graph.input(1, 3)))


def accuracy(name, labels, **options):
    """On ONNX Runtime's results."""
    import onnxruntime

    np.save("x.npy", SAMPLES)
    path = Path("y.csv" if isinstance(labels, str) else "y.npy")
    path.write_text(labels) if isinstance(labels, str) else np.save(path, labels)
    settings = resolve_settings(save(name), needs_board=True, data="x.npy", labels=path, **options)
    samples, labels = read_validation_data(settings)
    session = onnxruntime.InferenceSession(settings.model)
    results = [session.run(None, {"x0": sample[0]}) for sample in samples]
    return labels.accuracy(results, results).reference


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("linear", [0, 1, 2, 1]),
        ("listed", [-1, 5, 7, 5]),
        ("listed", np.eye(3)[[0, 1, 2, 1]]),
        ("perceptron", [10, 20, 30, 20]),
        ("argmax", [0, 1, 2, 1]),
        ("argmax", np.eye(3)[[0, 1, 2, 1]]),
        ("float_argmax", [0, 1, 2, 1]),
        ("scores", "class\n0\n1\n2\n1\n"),
        ("logit", [1, 1, 1, 1]),
        ("logit", [1, 1, -1, -1]),
        ("probability", [True, True, False, False]),
        ("tanh", [1, 1, 1, 1]),
    ],
)
def test_three_of_four_are_right(name, labels):
    assert accuracy(name, labels) == 0.75


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("linear", [0, 1, 7, 1], "has the label 7, .* classes 0 to 2"),
        ("listed", [0, 1, 2, 1], "has the label 0, .* classes -1, 5, 7"),
        ("perceptron", [0, 1, 2, 1], "classes 10, 20, 30"),
        ("argmax", [1, 2, 3, 3], "subtract 1"),
        ("scores", [0, 1, 1.5, 1], "has the label 1.5"),
        ("scores", "0\n0\n1\n2\n1\n", "give --data-header"),
        ("probability", [0, 1, 2, 1], "classes 0 to 1"),
        ("two_heads", [0, 1, 9, 1], "give --labels-output"),
        ("positions", [0, 1, 1, 1], "holds 2 class numbers"),
    ],
)
def test_labels_that_the_model_cannot_give(name, labels, expected):
    with pytest.raises(InputError, match=expected):
        accuracy(name, labels)


def test_the_output_can_be_chosen():
    assert accuracy("two_heads", [0, 1, 2, 2]) == 0
    assert accuracy("two_heads", [0, 1, 2, 2], labels_output="Softmax1_0") == 1
    with pytest.raises(InputError, match="Did you mean 'Softmax1_0'"):
        accuracy("two_heads", [0, 1, 2, 2], labels_output="softmax")


@pytest.mark.parametrize("text", ["0\n0\n1\n2\n1\n", "0\n1\n2\n1\n"])
def test_the_count_of_samples_shows_whether_labels_have_a_header_too(text):
    assert accuracy("scores", text, data_header=True) == 0.75


def test_a_classifier_from_scikit_learn_on_a_board():
    require_board("host")
    np.savez("x.npz", SAMPLES, labels=[0, 1, 2, 1])
    said = microdeploy("validate", save("linear"), "--data", "x.npz")
    assert "75.00% on the board" in said.stdout and "4 labels; for the class number" in said.stderr
    validation = Deployment(save("listed")).validate(data=SAMPLES, labels=[-1, 5, 7, 5], samples=2)
    assert validation.accuracy == Accuracy(1, 1)
