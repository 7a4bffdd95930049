"""The `ai.onnx.ml` operators that prepare features, and linear models."""

import math
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from microdeploy.frontend.onnx.node import Item, Node, converts
from microdeploy.frontend.onnx.operation import UnsupportedError, require
from microdeploy.frontend.onnx.operators.indexing import taken
from microdeploy.frontend.onnx.operators.reductions import normalized
from microdeploy.frontend.onnx.scores import (
    as_type,
    best_labels,
    both_classes,
    labels_by,
    linear_scores,
    transformed,
)
from microdeploy.frontend.onnx.tensors import Tensor, elementwise
from microdeploy.ops.elements import Element, both, cast, equal, libm, limits_of, where
from microdeploy.ops.formulas import Index, as_value, broadcast, generate
from microdeploy.ops.graph import Value, constant, shape_of
from microdeploy.ops.reduction import reduced

# How an encoder's lists of numbers are called, with their type and the value for an unknown key.
_LISTS = {"int64": ("int64", -1), "float": ("float32", -0.0)}
# Integer keys index a table if that has at most this many entries for each.
_SPARSEST_TABLE = 4


@converts("ai.onnx.ml.Scaler")
def scaler(node: Node) -> Value:
    dtype = "float64" if node.dtype(0) == "float64" else "float32"
    terms = (_by_feature(node, name, n, dtype) for name, n in (("offset", 0), ("scale", 1)))
    data = as_type(node, node.value(0), dtype)
    scaled = elementwise(node.graph, "scaler", lambda x, a, b: (x - a) * b, data, *terms)
    return as_type(node, scaled)


@converts("ai.onnx.ml.Binarizer")
def binarizer(node: Node) -> Value:
    def binarize(x: Any) -> Any:
        return (x.astype("float32") > node.attribute("threshold", 0.0)).astype(node.dtype(0))

    return elementwise(node.graph, "binarizer", binarize, node.value(0))


@converts("ai.onnx.ml.Imputer")
def imputer(node: Node) -> Value:
    kind = "float" if "float" in node.dtype(0) else "int64"
    missing, name = node.attribute(f"replaced_value_{kind}", 0), f"imputed_value_{kind}s"
    require(node.attribute(name), f"its input is {node.dtype(0)}, and it has no {name}")

    def impute(x: Any, fill: Any) -> Any:
        wanted = tirx.const(missing, node.dtype(0))
        return tirx.Select(te.isnan(x) if np.isnan(missing) else equal(x, wanted), fill, x)

    fills = _by_feature(node, name, 0, node.dtype(0))
    return elementwise(node.graph, "imputer", impute, node.value(0), fills)


@converts("ai.onnx.ml.Normalizer")
def normalizer(node: Node) -> Value:
    norm = node.attribute("norm", "MAX")
    require(norm in ("MAX", "L1", "L2"), f"there is no norm {norm}")
    return normalized(node, as_type(node, node.value(0)), -1, norm)


@converts("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(node: Node) -> Value:
    categories = np.array(node.attribute("cats_int64s") or [], np.int64)
    require(categories.size, "its categories must be numbers")
    require(np.unique(categories).size == categories.size, "it lists a category twice")
    is_narrow = node.dtype(0) != "int64" and np.abs(categories.astype(float)).max() < 2**30
    dtype = "int32" if is_narrow else "int64"
    least, greatest = limits_of(dtype)

    def whole(x: Any) -> Any:
        if "float" not in node.dtype(0):
            return cast(x, dtype)
        return where(libm("abs", x) < float(greatest // 2), cast(x, dtype), least + 1)

    def element(index: Index, read: Any, category: Any) -> Element:
        return cast(equal(read(*index[:-1]), category(index[-1])), "float32")

    values = elementwise(node.graph, "category", whole, node.value(0)), categories.astype(dtype)
    return generate(node.graph, "one_hot", (*node.shape(0), len(categories)), element, *values)


@converts("ai.onnx.ml.LabelEncoder")
def label_encoder(node: Node) -> Value:
    (keys, _), (values, default) = _numbers(node, "keys"), _numbers(node, "values")
    require(len(keys) == len(values), f"it has {len(keys)} keys and {len(values)} values")
    require(keys.dtype == node.dtype(0), f"its keys are {keys.dtype}, unlike its input")
    keys, firsts = np.unique(keys, return_index=True)
    values = np.append(values[firsts], np.array(default, values.dtype))
    data, graph, count = node.value(0), node.graph, len(keys)
    if keys.dtype.kind == "i" and int(keys[-1]) - int(keys[0]) < _SPARSEST_TABLE * count:
        low, high = int(keys[0]), int(keys[-1])
        table = np.full(high - low + 2, values[-1])
        table[keys.astype(np.int64) - low] = values[:-1]

        def looked_up(x: Any, value: Any) -> Element:
            return value(where(both(x >= low, x <= high), cast(x - low, "int32"), high - low + 1))

        return as_value(broadcast(graph, "encode", looked_up, [data], [table]))
    # Before opset 4, ONNX Runtime finds no key for NaN.
    is_nan_key = np.isnan(keys[-1]) and node.scope.opsets["ai.onnx.ml"] >= 4

    def place(index: Index, read: Any, key: Any) -> Element:
        x, at = read(*index[:-1]), cast(index[-1], "int32")
        found = where(equal(x, key(at)), at, count)
        return where(te.isnan(x), count - 1, found) if is_nan_key else found

    places = generate(graph, "match", (*shape_of(data), count), place, data, keys)
    first = reduced(graph, "min", places, (len(shape_of(data)),))
    return as_value(broadcast(graph, "encode", lambda at, value: value(at), [first], [values]))


def _numbers(node: Node, role: str) -> tuple[np.ndarray, Any]:
    """A label encoder's keys or values, and its default for that type."""
    tensor, default = node.attribute(f"{role}_tensor"), node.attribute("default_tensor")
    for name, (dtype, usual) in _LISTS.items():
        array = np.array(node.attribute(f"{role}_{name}s") or [], dtype)
        if tensor is not None and tensor.dtype.kind == array.dtype.kind:
            array = tensor.ravel()
        if array.size:
            return array, node.attribute(f"default_{name}", usual) if default is None else default
    raise UnsupportedError(f"its {role} must be numbers")


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(node: Node) -> Tensor:
    return taken(node, len(node.shape(0)) - 1).reshaped((*(node.shape(0)[:-1] or (1,)), -1))


@converts("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(node: Node) -> Value:
    """Each input is cut, or filled with zeros, to its stated width."""
    widths, graph, parts = node.attribute("inputdimensions") or [], node.graph, []
    require(len(widths) == node.count, f"it has {node.count} inputs and {len(widths)} widths")
    require(min(widths) > 0, f"it has the width {min(widths)}")
    for at, width in enumerate(widths):
        shape = node.shape(at)
        rows = shape[0] if len(shape) > 1 else 1
        own = math.prod(shape) // rows
        part = graph.reshape(as_type(node, node.value(at)), (rows, own))

        def element(index: Index, read: Any, own: int = own) -> Element:
            return where(index[1] < own, read(*index), 0.0)

        parts.append(part if own == width else generate(graph, "fit", (rows, width), element, part))
    return graph.emit(relax.op.concat(parts, 1))


@converts("ai.onnx.ml.ZipMap")
def zip_map(node: Node) -> Item:
    node.explain("the scores stay an array, in the order of the classes")
    return node.item(0)


@converts("ai.onnx.ml.LinearRegressor")
def linear_regressor(node: Node) -> Value:
    count = node.attribute("targets", 1)
    return transformed(node, linear_scores(node, count, node.attribute("intercepts") or [0]))


@converts("ai.onnx.ml.LinearClassifier")
def linear_classifier(node: Node) -> list[Value]:
    labels, intercepts = node.attribute("classlabels_ints") or [], node.attribute("intercepts")
    require(labels, "it has no labels")
    is_single = len(labels) == 2 and len(node.attribute("coefficients")) == node.shape(0)[-1]
    scores = linear_scores(node, 1 if is_single else len(labels), intercepts or [0])
    if is_single:
        return [labels_by(node, labels, lambda x: x > 0, scores), both_classes(node, scores, True)]
    return [best_labels(node, labels, scores), transformed(node, scores)]


def _by_feature(node: Node, name: str, default: float, dtype: str) -> Value:
    values, features = node.attribute(name) or [default], (node.shape(0) or (1,))[-1]
    require(len(values) in (1, features), f"its {name} has {len(values)} entries, for {features}")
    return constant(np.array(values if len(values) > 1 else values[0], dtype))
