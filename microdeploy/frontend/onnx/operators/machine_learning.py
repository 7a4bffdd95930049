"""The `ai.onnx.ml` operators of scikit-learn's scalers and linear models."""

import math
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from microdeploy.frontend.onnx.node import Item, Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.operators.indexing import taken
from microdeploy.frontend.onnx.operators.reductions import normalized
from microdeploy.frontend.onnx.tensors import Tensor, elementwise
from microdeploy.ops.dense import emit_float_dense
from microdeploy.ops.elements import equal
from microdeploy.ops.graph import Value, constant, dtype_of


@converts("ai.onnx.ml.Scaler")
def scaler(node: Node) -> Value:
    terms = _floats(node, "offset", 0), _floats(node, "scale", 1)
    return elementwise(node.graph, "scaler", lambda x, a, b: (x - a) * b, _real(node), *terms)


@converts("ai.onnx.ml.Binarizer")
def binarizer(node: Node) -> Value:
    def binarize(x: Any) -> Any:
        return (x.astype("float32") > node.attribute("threshold", 0.0)).astype(node.dtype(0))

    return elementwise(node.graph, "binarizer", binarize, node.value(0))


@converts("ai.onnx.ml.Imputer")
def imputer(node: Node) -> Value:
    require(node.dtype(0) == "float32", "supported only for float32")
    missing = node.attribute("replaced_value_float", 0.0)

    def impute(x: Any, fill: Any) -> Any:
        return tirx.Select(te.isnan(x) if np.isnan(missing) else equal(x, missing), fill, x)

    fills = _floats(node, "imputed_value_floats", 0)
    return elementwise(node.graph, "imputer", impute, node.value(0), fills)


@converts("ai.onnx.ml.Normalizer")
def normalizer(node: Node) -> Value:
    return normalized(node, _real(node), -1, node.attribute("norm", "MAX"))


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(node: Node) -> Tensor:
    return taken(node, len(node.shape(0)) - 1).reshaped((*(node.shape(0)[:-1] or (1,)), -1))


@converts("ai.onnx.ml.ZipMap")
def zip_map(node: Node) -> Item:
    node.explain("the scores stay an array, in the order of the classes")
    return node.item(0)


@converts("ai.onnx.ml.LinearRegressor")
def linear_regressor(node: Node) -> Value:
    return _transformed(node, _scores(node, node.attribute("targets", 1)))


@converts("ai.onnx.ml.LinearClassifier")
def linear_classifier(node: Node) -> list[Value]:
    labels = node.attribute("classlabels_ints")
    require(labels, "it has no labels")
    count = len(node.attribute("coefficients")) // node.shape(0)[-1]
    require(count == len(labels), "it needs a row of coefficients for each class")
    scores = _scores(node, count)
    best = relax.op.take(
        constant(np.array(labels, np.int64)), relax.op.argmax(scores, -1), 0, "clip"
    )
    return [node.graph.emit(best), _transformed(node, scores)]


def _floats(node: Node, name: str, default: float) -> Value:
    return constant(np.array(node.attribute(name) or default, np.float32))


def _real(node: Node) -> Value:
    value = node.value(0)
    is_real = dtype_of(value) == "float32"
    return value if is_real else node.graph.emit(relax.op.astype(value, "float32"))


def _scores(node: Node, count: int) -> Value:
    rows = node.graph.reshape(_real(node), (math.prod(node.shape(0)[:-1]), node.shape(0)[-1]))
    weights = np.reshape(node.attribute("coefficients"), (count, node.shape(0)[-1]))
    return emit_float_dense(node.graph, rows, weights, node.attribute("intercepts") or 0)


def _transformed(node: Node, scores: Value) -> Value:
    name = node.attribute("post_transform", "NONE")
    if name == "NONE":
        return scores
    require(name in ("SOFTMAX", "LOGISTIC"), f"post_transform={name} is not supported")
    return node.graph.emit((relax.op.nn.softmax if name == "SOFTMAX" else relax.op.sigmoid)(scores))
