"""`evaluate`, on models whose answers can be read from their inputs."""

from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy, require_board
from kit.onnx_networks import OnnxGraph
from kit.small_models import running_sum
from microdeploy import Deployment, InputError

# The largest values are at 0, 0, 1, 2 and 2, and the smallest at 1, 2, 0, 0 and 1.
SAMPLES = np.float32([[3, 1, 2], [3, 2, 1], [1, 3, 2], [1, 2, 3], [2, 1, 3]])
LABELS = [0, 0, 1, 1, 2]
NAMES = ["fox", "<b>Red deer", "ant"]


@pytest.fixture(scope="module")
def _models(tmp_path_factory):
    """With their builds, which the tests share."""
    require_board("host")
    folder = tmp_path_factory.mktemp("evaluate")
    for name, operator in (("same", "Relu"), ("negated", "Neg")):
        graph = OnnxGraph()
        graph.save(folder / f"{name}.onnx", graph.node(operator, graph.input(1, 3)))
    np.save(folder / "x.npy", SAMPLES)
    np.save(folder / "y.npy", LABELS)
    (folder / "names.txt").write_text("\n".join(NAMES))
    return folder


@pytest.fixture(autouse=True)
def _among_the_models(_in_empty_folder, _models, monkeypatch):
    monkeypatch.chdir(_models)


def folder_of(path, names):
    for number, (sample, label) in enumerate(zip(SAMPLES, LABELS, strict=True)):
        (path / names[label]).mkdir(parents=True, exist_ok=True)
        np.save(path / names[label] / f"{number}.npy", sample)
    return path


def test_models_side_by_side():
    line = "evaluate same.onnx negated.onnx --data x.npy --labels y.npy --json"
    same, negated = microdeploy(*line.split()).json["models"]
    assert (same["accuracy"], negated["accuracy"], negated["agreement"]) == (0.8, 0, 0)
    assert same["confusion"] == [[2, 0, 0], [0, 1, 1], [0, 0, 1]]
    assert [(x["recall"], x["precision"]) for x in same["classes"]] == [(1, 1), (0.5, 1), (1, 0.5)]
    assert same["mistakes"] == [{"sample": 3, "file": None, "label": "1", "found": "2"}]
    # Wilson's interval for 4 of 5, as in the tables.
    assert same["interval"] == pytest.approx([0.3755, 0.9638], abs=1e-4)


def test_a_least_accuracy():
    line = ("evaluate", "same.onnx", "--data", "x.npy", "--labels", "y.npy", "--min-accuracy")
    passed = microdeploy(*line, "80%")
    assert "PASS" in passed.stdout and "5 samples are too few" in passed.stderr
    assert "80.00%, below --min-accuracy 80.5" in microdeploy(*line, "80.5", status=1).stdout
    assert "is in percent" in microdeploy(*line, "0.9").stderr
    assert "--min-accuracy: " in microdeploy(*line, "101", status=2).stderr


def test_agreement_without_labels():
    result = Deployment("same.onnx").evaluate("negated.onnx", data=[[1, 2, 3], [0, 0, 0]])
    assert [(x.accuracy, x.agreement) for x in result.models] == [(None, 1), (None, 0.5)]
    assert result.models[1].differences.largest == 6 and result and "50.00%" in str(result)
    with pytest.raises(InputError, match="has no labels"):
        Deployment("same.onnx").evaluate(data=SAMPLES)


def test_a_lone_output_without_labels_is_compared_as_a_quantity(tmp_path):
    g = OnnxGraph()
    model = g.save(tmp_path / "lone.onnx", g.dense(g.input(1, 3), 1, 3))
    result = Deployment(model).evaluate(model, data=SAMPLES)
    assert (result.task, result.models[1].differences.largest) == ("regression", 0)


def test_a_regression(tmp_path):
    targets = SAMPLES + np.float32([0.5, 0, 0])
    result = Deployment("same.onnx").evaluate(data=SAMPLES, labels=targets, html=tmp_path / "a")
    errors = result.models[0].errors
    assert (result.task, errors.largest, errors.mean_absolute) == ("regression", 0.5, 0.5 / 3)
    assert errors.r_squared == pytest.approx(1 - 0.25 / np.var(targets, axis=0).sum())
    assert (tmp_path / "a").read_text().count("<circle") == 15
    with pytest.raises(InputError, match="--min-accuracy is for classes"):
        Deployment("same.onnx").evaluate(data=SAMPLES, labels=targets, min_accuracy=50)


def test_folders_and_columns_are_matched_to_the_names(tmp_path):
    flags = ("same.onnx", "--class-names", "names.txt", "--name", "named")
    folder = folder_of(tmp_path / "set", ["Fox", "<b>red_deer", "ant"])
    page = tmp_path / "page.html"
    (score,) = microdeploy("evaluate", *flags, "--data", folder, "--html", page, "--json").json[
        "models"
    ]
    (mistake,) = score["mistakes"]
    assert score["accuracy"] == 0.8 and (mistake["label"], mistake["found"]) == (NAMES[1], "ant")
    assert Path(mistake["file"]).name == "3.npy"
    assert "&lt;b&gt;Red deer" in page.read_text() and "<b>" not in page.read_text()
    rows = [f"{a},{b},{c},{NAMES[y]}" for (a, b, c), y in zip(SAMPLES, LABELS, strict=True)]
    (table := tmp_path / "x.csv").write_text("\n".join(rows))
    for data in (folder, table):
        assert "80.00% on the board" in microdeploy("validate", *flags, "--data", data).stdout
    assert "2.npy), Relu0_0: 1 3 2" in microdeploy("run", *flags, "--input", folder).stdout
    table.write_text("1,2,3,foxx")
    assert "Did you mean 'fox'" in microdeploy("evaluate", *flags, "--data", table, status=2).stderr


def test_folders_for_a_model_without_names(tmp_path):
    for names, warning in (("012", ""), ("abc", "sorted order: a, b, c")):
        said = microdeploy("evaluate", "same.onnx", "--data", folder_of(tmp_path / names, names))
        assert "80.00%" in said.stdout and warning in said.stderr
    for names, cause in (("aab", "--class-names"), (["train", "val", "test"], "no classes")):
        flags = ("same.onnx", "--data", folder_of(tmp_path / "".join(names), names))
        assert cause in microdeploy("evaluate", *flags, status=2).stderr
    assert "Accuracy is not measured" in microdeploy("validate", *flags).stderr


def test_each_sample_starts_from_a_cleared_state():
    model = Deployment(running_sum(Path("sum.tflite"), 2), data=[[5, 0], [0, 1]], labels=[0, 1])
    assert [model.evaluate(keep_state=x).models[0].accuracy for x in (False, True)] == [1, 0.5]


def test_on_an_emulated_board():
    require_board("mps2_an386")
    result = Deployment("same.onnx", board="mps2_an386").evaluate(data=SAMPLES, labels=LABELS)
    assert (result.models[0].board, result.models[0].accuracy) == ("mps2_an386", 0.8)


def test_calibration_on_a_folder_follows_its_files(tmp_path):
    graph = OnnxGraph()
    model = graph.save(tmp_path / "net.onnx", graph.dense(graph.input(1, 3), 2, 3))
    line = ("compile", model, "--quantize", folder := folder_of(tmp_path / "set", "abc"))
    assert "on 5 calibration samples" in microdeploy(*line).stderr
    np.save(folder / "a/more.npy", SAMPLES)
    said = microdeploy(*line, "--json")
    assert "on 10 calibration samples" in said.stderr
    assert str(folder / "a/more.npy") in said.json["made_from"]


def test_labels_that_are_strings_in_the_model(tmp_path):
    g = OnnxGraph()
    position = g.ArgMax(g.input(1, 3), axis=1)
    label = g.ArrayFeatureExtractor(np.array(NAMES, object), position, domain="ai.onnx.ml")
    model = Deployment(g.save(tmp_path / "net.onnx", label), label_column="kind")
    (table := tmp_path / "x.csv").write_text(
        "a,b,c,kind\n1,2,3,ant\n3,2,1,fox\n3,1,2,ant\n1,2,4,ant"
    )
    assert model.evaluate(data=table).models[0].accuracy == 0.75
    table.write_text("a,b,c\n1,2,3")
    assert model.run(table).classes == [["ant"]]
