"""scikit-learn's models as skl2onnx writes them, random pipelines, and damaged ones."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from skl2onnx import convert_sklearn, to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_wine
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from kit.checks import kernels_of, require_board, validated
from kit.fuzz.classical_graphs import RandomPipeline
from kit.fuzz.recipes import draw_recipe
from kit.fuzz.trials import run_trials
from kit.native import run_natively
from kit.onnx_networks import OnnxGraph
from kit.rig import Build
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.errors import InputError
from microdeploy.options import CompileOptions
from microdeploy.validate.references import Referee

WINES, KINDS = load_wine(return_X_y=True)
WINES = np.float32(WINES)
OPTIONS = CompileOptions("model", find_cpu("generic"))


def labels_validated(path):
    """What ONNX Runtime calls the samples that `validate` chose."""
    session = onnxruntime.InferenceSession(path)
    with np.load(next(Path().glob("*/samples/samples.npz"))) as archive:
        columns = [np.concatenate(archive[name]) for name in archive.files]
    feed = {port.name: x for port, x in zip(session.get_inputs(), columns, strict=True)}
    return set(session.run(None, feed)[0])


@pytest.mark.parametrize(
    ("model", "kernel"),
    [
        (RandomForestClassifier(100, random_state=0), "trees_thumb"),
        (GradientBoostingClassifier(n_estimators=15, random_state=0), "trees_levels"),
    ],
)
def test_ensembles_give_every_label_on_a_cortex_m0(model, kernel):
    onnx.save(to_onnx(model.fit(WINES, KINDS), WINES[:1]), "wine.onnx")
    verdict, metadata = validated("wine.onnx", "qemu_cortex_m0")
    assert verdict["passed"] and kernel in kernels_of(metadata)
    # Noise about zero would give one label: a wine has hundreds of units of proline.
    assert labels_validated("wine.onnx") == {0, 1, 2}


def test_a_pipeline_with_an_input_for_each_column():
    table = np.c_[WINES[:, [0, 12]], np.round(WINES[:, 6]) + 10]
    columns = [("scaled", StandardScaler(), [0, 1]), ("flags", OneHotEncoder(), [2])]
    model = make_pipeline(ColumnTransformer(columns), SVC())
    model.fit(table, np.array(["red", "white", "rosé"])[KINDS])
    types = [FloatTensorType([None, 1]), FloatTensorType([None, 1]), Int64TensorType([None, 1])]
    inputs = list(zip(("alcohol", "proline", "grade"), types, strict=True))
    onnx.save(convert_sklearn(model, initial_types=inputs), "wine.onnx")
    # ONNX Runtime fails on any grade that the encoder does not know.
    verdict, _ = validated("wine.onnx")
    assert verdict["passed"] and labels_validated("wine.onnx") == {"red", "white", "rosé"}


def test_random_pipelines():
    require_board("host")
    recipes = [draw_recipe(0, number, "classical") for number in range(3)]
    preparation = [{"op": op} for op in ("impute", "normalize", "vectorize", "encode")]
    recipes += [
        {"format": "classical", "rows": 2, "steps": steps}
        for steps in (
            [{"op": "svm", "kernel": "POLY", "probabilities": True, "targets": 4}],
            [{"op": "svm", "kernel": "LINEAR", "labels": "spread"}],
            [{"op": "svm", "kernel": "SIGMOID", "targets": 2, "after": "LOGISTIC"}],
            [*preparation, {"op": "linear", "targets": 1}],
            [{"op": "trees", "form": "regressor", "leaves": "shares", "after": "PROBIT"}],
            [{"op": "trees", "form": "ensemble", "leaves": "boosted", "after": "SOFTMAX"}],
            [{"op": "trees", "form": "regressor", "targets": 9, "base": True}],
        )
    ]
    with Referee() as referee:
        trials = run_trials(recipes, Build(flags="-O0"), referee)
    assert not [(trial.recipe, trial.detail) for trial in trials if trial.outcome != "equal"]


def test_a_missing_value_leaves_an_svms_classes_equally_likely(tmp_path):
    model = RandomPipeline({"steps": [{"op": "svm", "probabilities": True}]}).write(tmp_path / "m")
    np.save("rows.npy", np.float32([[0, np.nan, 1, 2], [0, 1, 1, 2]]))
    assert validated(model, "host", "--data", "rows.npy")[0]["passed"]


def test_a_long_chain_of_shared_nodes_stays_small(tmp_path):
    """Written out, it would have 2**1500 leaves. Each node leads to the next two."""
    count, g = 1500, OnnxGraph()
    ids = np.arange(count + 2)
    scores = g.TreeEnsembleRegressor(
        g.input(1, 3),
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=ids * 0,
        nodes_nodeids=ids,
        nodes_modes=["BRANCH_LEQ"] * count + ["LEAF"] * 2,
        nodes_featureids=ids % 3,
        nodes_values=g.random.normal(size=len(ids)),
        nodes_truenodeids=ids + 1,
        nodes_falsenodeids=ids + 2,
        target_treeids=[0, 0],
        target_nodeids=ids[-2:],
        target_ids=[0, 0],
        target_weights=[1.0, 2.0],
    )
    files = compile_model(g.save(tmp_path / "chain.onnx", scores), OPTIONS)
    assert len(files["src/model_constants.c"]) < 200 * count
    rows = np.float32(g.random.normal(size=(20, 1, 1, 3)))
    thresholds = next(item.floats for item in g.nodes[0].attribute if item.name == "nodes_values")
    for row, (result,) in zip(rows, run_natively(files, tmp_path, rows), strict=True):
        node = 0
        while node < count:
            node += 1 if row.flat[node % 3] <= thresholds[node] else 2
        assert result.item() == node - count + 1


STUMPS = {"op": "trees", "splits": 2, "trees": 2, "leaves": "boosted"}
LATEST, SVM = STUMPS | {"form": "ensemble"}, {"op": "svm", "probabilities": True}


@pytest.mark.parametrize(
    ("step", "attribute", "first", "reason"),
    [
        (STUMPS, "nodes_truenodeids", 0, "node 0 of tree 0 leads back to node 0 of tree 0, in a"),
        (STUMPS, "nodes_falsenodeids", 77, "node 0 of tree 0 leads to the missing node 77"),
        (STUMPS, "nodes_featureids", 4, "node 0 of tree 0 tests feature 4, of 4"),
        (STUMPS, "nodes_featureids", -1, "node 0 of tree 0 tests feature -1, of 4"),
        (STUMPS, "nodes_nodeids", 1, "it has node 1 of tree 0 twice"),
        (STUMPS, "nodes_modes", "BRANCH", "node 0 of tree 0 has the mode 'BRANCH'"),
        (STUMPS, "nodes_values", None, "its nodes_values has"),
        (STUMPS, "class_nodeids", 77, "a weight for the missing node 77 of tree 0"),
        (STUMPS, "class_ids", 3, "a leaf has a weight for target 3, of 3"),
        (STUMPS, "class_weights", np.nan, "a weight that is not a finite number"),
        (LATEST, "tree_roots", 77, "a root leads to the missing node 77"),
        (LATEST, "nodes_truenodeids", 77, "node 0 leads to the missing"),
        (SVM, "support_vectors", None, "its support_vectors has"),
        (SVM, "coefficients", np.nan, "one of its coefficients is not a finite number"),
        (SVM, "prob_b", None, "its prob_b has 2 entries, and needs 1 by 3"),
        (SVM, "vectors_per_class", -1, "its vectors_per_class do not suit its 3 classes"),
    ],
)
def test_damage_is_refused_by_name(step, attribute, first, reason, tmp_path):
    """`first` replaces the attribute's first entry, and None drops it."""
    model = onnx.load(path := RandomPipeline({"steps": [step]}).write(tmp_path / "model"))
    (item,) = (item for item in model.graph.node[0].attribute if item.name == attribute)
    values = [first] * (first is not None) + helper.get_attribute_value(item)[1:]
    item.CopyFrom(helper.make_attribute(attribute, values))
    onnx.save(model, path)
    with pytest.raises(InputError) as refusal:
        compile_model(path, OPTIONS)
    assert f"#0 {model.graph.node[0].op_type} " in refusal.value.message
    assert reason in refusal.value.message
