"""Builds the pipeline of a recipe from `ai.onnx.ml`: steps that prepare features, and a model."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from kit.fuzz.onnx_graphs import Value
from kit.fuzz.tree_attributes import RandomTrees, draw_thresholds, near
from kit.onnx_networks import OnnxGraph

# In the order of their numbers in `TreeEnsemble`, as ONNX Runtime has it.
_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


class RandomPipeline:
    """Each `_step_*` method adds nodes after `x`. The last step is a model, and the others not."""

    def __init__(self, recipe):
        self.graph, self.random = OnnxGraph(), np.random.default_rng(recipe.get("seed", 0))
        *preparation, model = recipe["steps"]
        is_direct = model["op"] == "trees" and not preparation
        # The types for which ONNX Runtime has each operator.
        self.dtype = recipe.get("dtype", "float32") if is_direct else "float32"
        if "int" in self.dtype and model.get("form", "classifier") != "classifier":
            self.dtype = "float32"
        self.thresholds = draw_thresholds(self.random, model.get("thresholds"), self.dtype)
        shape = (recipe.get("rows", 1), recipe.get("features", 4))
        every = (recipe.get("samples", 3), *shape)
        if is_direct:
            self.samples = [near(self.random, self.thresholds, every, self.dtype)]
        else:
            self.samples = [np.float32(self.random.normal(size=every))]
        self.version = {"ensemble": 5}.get(model.get("form"), 3)
        self.made = [Value(self.graph.input(*shape, dtype=self.dtype), shape)]
        for step in preparation:
            name, width = self._take(step)
            self.made.append(Value(name, (shape[0], width)))
        self.results = self._take(model)

    @property
    def operators(self):
        return {node.op_type for node in self.graph.nodes}

    def write(self, stem):
        model, path = self.graph.model(*self.results), stem.with_suffix(".onnx")
        model.opset_import[-1].version = self.version
        for value in model.graph.output:
            value.ClearField("type")
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return path

    def _take(self, step):
        return getattr(self, f"_step_{step['op']}")(
            self.made[-1].name, self.made[-1].shape[1], step
        )

    def _node(self, type, *inputs, **attributes):
        return self.graph.node(type, *inputs, domain="ai.onnx.ml", **attributes)

    def _floats(self, *shape, spread=1):
        return (spread * self.random.normal(size=shape)).ravel().tolist()

    def _whole(self, x):
        return self.graph.Cast(self.graph.Mul(x, 2.0), to=TensorProto.INT64)

    def _step_scale(self, x, width, step):
        count = width if step.get("by_feature") else 1
        return self._node("Scaler", x, offset=self._floats(count), scale=self._floats(count)), width

    def _step_normalize(self, x, width, step):
        return self._node("Normalizer", x, norm=step.get("norm", "L2")), width

    def _step_binarize(self, x, width, step):
        return self._node("Binarizer", x, threshold=0.25), width

    def _step_impute(self, x, width, step):
        fills = {"imputed_value_floats": self._floats(width), "replaced_value_float": np.nan}
        if step.get("whole"):
            fills = {"imputed_value_int64s": [3], "replaced_value_int64": -1}
        gapped = self._whole(x) if step.get("whole") else self.graph.Sqrt(x)
        filled = self._node("Imputer", gapped, **fills)
        return self.graph.Cast(filled, to=TensorProto.FLOAT), width

    def _step_one_hot(self, x, width, step):
        categories = self._whole(x) if step.get("whole") else x
        flags = self._node("OneHotEncoder", categories, cats_int64s=[1, -1, 0])
        return self.graph.Reshape(flags, [0, -1]), 3 * width

    def _step_encode(self, x, width, step):
        keys = [1, -2, 0, 3, *[1000] * step.get("sparse", False)]
        values = {"values_floats": self._floats(len(keys)), "default_float": 0.5}
        if step.get("whole"):
            return self._node("LabelEncoder", self._whole(x), keys_int64s=keys, **values), width
        roots = self.graph.Floor(self.graph.Sqrt(x))
        keys = [np.nan, *map(float, keys[1:])]
        return self._node("LabelEncoder", roots, keys_floats=keys, **values), width

    def _step_extract(self, x, width, step):
        return self._node("ArrayFeatureExtractor", x, self.random.integers(width, size=3)), 3

    def _step_vectorize(self, x, width, step):
        widths = [width + 1, max(width - 1, 1), width]
        parts = x, self.graph.Neg(x), self.graph.Abs(x)
        return self._node("FeatureVectorizer", *parts, inputdimensions=widths), sum(widths)

    def _classified(self, type, x, step, **attributes):
        count = max(step.get("targets", 3), 2)
        name, labels = "int64s" if "Tree" in type else "ints", list(range(count))
        if step.get("labels") == "spread":
            labels = [7 - 3 * label for label in labels]
        elif step.get("labels") == "strings":
            name, labels = "strings", [f"class {-label}" for label in labels]
        attributes |= {f"classlabels_{name}": labels, "post_transform": step.get("after", "NONE")}
        label, scores = self._node(type, x, outputs=2, **attributes)
        if step.get("zipped") and type != "SVMClassifier":
            name = name.replace("ints", "int64s")
            scores = self._node("ZipMap", scores, **{f"classlabels_{name}": labels})
        return [label, scores]

    def _step_trees(self, x, width, step):
        form, targets = step.get("form", "classifier"), step.get("targets", 3)
        # With one target, a classifier has two classes. With two, each leaf must name both.
        if form == "classifier" and targets == 2:
            step = step | {"leaves": "shares"}
        trees = RandomTrees(self.random, step, width, targets, self.thresholds)
        aggregate, after = step.get("aggregate", "SUM"), step.get("after", "NONE")
        if form == "ensemble":
            numbers = {"aggregate_function": _AGGREGATES.index(aggregate), "n_targets": targets}
            numbers["post_transform"] = _TRANSFORMS.index(after)
            return [self._node("TreeEnsemble", x, **trees.separate(self.dtype), **numbers)]
        attributes = trees.mixed("class" if form == "classifier" else "target", self.dtype)
        if step.get("base") and self.dtype == "float64":
            attributes["base_values_as_tensor"] = numpy_helper.from_array(
                self.random.random(targets)
            )
        elif step.get("base"):
            attributes["base_values"] = self._floats(targets, spread=0.1)
        if form == "classifier":
            return self._classified("TreeEnsembleClassifier", x, step, **attributes)
        attributes |= {"aggregate_function": aggregate, "post_transform": after}
        return [self._node("TreeEnsembleRegressor", x, n_targets=targets, **attributes)]

    def _step_linear(self, x, width, step):
        count = step.get("targets", 3)
        weights = {"coefficients": self._floats(count, width), "intercepts": self._floats(count)}
        if step.get("form", "classifier") == "classifier":
            return self._classified("LinearClassifier", x, step, **weights)
        after = step.get("after", "NONE")
        return [self._node("LinearRegressor", x, targets=count, post_transform=after, **weights)]

    def _step_svm(self, x, width, step):
        is_classifier = step.get("form", "classifier") == "classifier"
        classes = max(step.get("targets", 3), 2) if is_classifier else 2
        counts, pairs = self.random.integers(1, 6, classes), classes * (classes - 1) // 2
        attributes = {
            "kernel_type": step.get("kernel", "RBF"),
            "kernel_params": [0.5 / width, 0.5, float(step.get("degree", 3))],
            "rho": self._floats(pairs, spread=0.2),
            "coefficients": self._floats(classes if is_classifier else 1, width),
        }
        if not step.get("primal"):
            attributes["coefficients"] = self._floats(classes - 1, counts.sum())
            attributes["support_vectors"] = self._floats(counts.sum(), width)
            sizes = {"vectors_per_class": counts.tolist()}
            attributes |= sizes if is_classifier else {"n_supports": int(counts.sum())}
        if not is_classifier:
            one_class = int(step.get("one_class", False))
            return [self._node("SVMRegressor", x, one_class=one_class, **attributes)]
        if step.get("probabilities") and not step.get("primal"):
            attributes |= {"prob_a": self._floats(pairs), "prob_b": self._floats(pairs)}
        return self._classified("SVMClassifier", x, step, **attributes)
