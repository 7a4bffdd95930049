"""Random trees, as the attributes of ONNX's ensembles."""

from collections import defaultdict

import numpy as np
from onnx import numpy_helper

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_MEMBERS = (0.0, 1.0, 2.0, 3.0, 5.0, 9.0)
_LIMITS = np.finfo(np.float32)
AWKWARD = (0.0, -0.0, 1e-45, -1e-45, _LIMITS.max, _LIMITS.min, np.inf, -np.inf, np.nan, -np.nan)


def draw_thresholds(random, kind, dtype):
    if kind == "halves":
        return np.arange(1, 20) / 2
    if kind == "wide":
        # Integers beyond 2**24 are compared as the nearest float.
        return np.float32(random.choice([-1, 1], 12) * 2 ** random.uniform(20, 33, 12)).astype("d")
    count = {"few": 6, "many": 2000}.get(kind, 40)
    usual = random.normal(size=count) * (1 if "float" in dtype else 20)
    usual = usual.astype("float64" if dtype == "float64" else "float32")
    return np.append(usual[:4], AWKWARD) if kind == "awkward" else usual.astype("d")


def near(random, thresholds, shape, dtype):
    """The thresholds themselves, their neighbours, and awkward numbers."""
    chosen, steps = random.choice(thresholds, shape), random.integers(-1, 2, shape)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        whole = np.nan_to_num(chosen).clip(-(2.0**62), 2.0**62).astype(np.int64)
        whole = whole + steps * (1 + np.abs(whole) // 2**24)
        ends = random.choice([limits.min, limits.max], shape)
        return np.where(random.random(shape) < 0.05, ends, whole).astype(dtype)
    chosen = np.where(random.random(shape) < 0.25, random.choice(AWKWARD + _MEMBERS, shape), chosen)
    chosen = chosen.astype(dtype)
    with np.errstate(over="ignore"):
        beside = np.nextafter(chosen, np.copysign(np.inf, steps).astype(dtype))
    return np.where(steps == 0, chosen, beside)


class RandomTrees:
    """`step` is that of a recipe. A node is a list of entries, or a dict for a branch."""

    def __init__(self, random, step, features, targets, thresholds):
        self.random, self.step, self.features = random, step, features
        self.targets, self.thresholds = targets, thresholds
        self.is_latest = step.get("form") == "ensemble"
        self.modes = [m for m in step.get("modes", ["LEQ"]) if self.is_latest or m != "MEMBER"]
        self.palette = random.uniform(0.01, 1, 5)
        most = max(step.get("splits", 7), self.is_latest)
        sizes = random.integers(max(most // 2, self.is_latest), most + 1, step.get("trees", 3))
        self.roots = [self._node(tree, size) for tree, size in enumerate(sizes)]

    def _node(self, tree, size):
        random = self.random
        if size == 0:
            return self._leaf(tree)
        mode, first = random.choice(self.modes or ["LEQ"]), random.integers(size)
        first = size // 2 if self.step.get("balanced") else first
        # With other members, ONNX Runtime may fail, or cut off the fraction of a feature.
        members = random.choice(_MEMBERS, random.integers(1, 6), replace=False)
        return {
            "mode": MODES.index(mode),
            "feature": int(random.integers(self.features)),
            "values": members if mode == "MEMBER" else random.choice(self.thresholds, 1),
            "missing": int(random.random() < self.step.get("missing", 0)),
            "children": [self._node(tree, first), self._node(tree, size - 1 - first)],
        }

    def _leaf(self, tree):
        random, kind, targets = self.random, self.step.get("leaves", "votes"), self.targets
        any_target = int(random.integers(targets))
        if kind == "votes":
            return [(any_target, 0.1 * (targets > 1 or random.random() < 0.5))]
        if kind == "shares" and not self.is_latest:
            weights = random.choice(self.palette, targets) * (random.random(targets) < 0.6)
            return list(enumerate(weights.tolist()))
        if kind == "negative":
            return [(any_target, -random.random())]
        return [(tree % targets, random.normal() * 30 ** random.normal())]

    def mixed(self, kind, dtype):
        """For `TreeEnsembleClassifier`, whose `kind` is "class", and `TreeEnsembleRegressor`."""
        found = defaultdict(list)

        def add(prefix, **fields):
            for name, value in fields.items():
                found[f"{prefix}_{name}"].append(value)

        for tree, root in enumerate(self.roots):
            nodes = [root]
            for number, node in enumerate(nodes):
                add("nodes", treeids=tree, nodeids=number)
                if isinstance(node, list):
                    add("nodes", modes="LEAF", featureids=0, values=0.0, truenodeids=0)
                    add("nodes", falsenodeids=0, missing_value_tracks_true=0)
                    for target, weight in node:
                        add(kind, treeids=tree, nodeids=number, ids=target, weights=weight)
                    continue
                add("nodes", modes=f"BRANCH_{MODES[node['mode']]}", featureids=node["feature"])
                add("nodes", values=node["values"][0], missing_value_tracks_true=node["missing"])
                add("nodes", truenodeids=len(nodes), falsenodeids=len(nodes) + 1)
                nodes += node["children"]
        for name in ("nodes_values", f"{kind}_weights") if dtype == "float64" else ():
            found[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(found.pop(name)))
        return dict(found)

    def separate(self, dtype):
        """For `TreeEnsemble`."""
        found, nodes = defaultdict(list), list(self.roots)
        for node in nodes:
            found["nodes_modes"].append(node["mode"])
            found["nodes_featureids"].append(node["feature"])
            found["nodes_splits"].append(node["values"][0])
            found["nodes_missing_value_tracks_true"].append(node["missing"])
            if MODES[node["mode"]] == "MEMBER":
                found["membership_values"] += [*node["values"], np.nan]
            for side, child in zip(("true", "false"), node["children"], strict=True):
                is_leaf = isinstance(child, list)
                found[f"nodes_{side}leafs"].append(int(is_leaf))
                found[f"nodes_{side}nodeids"].append(
                    len(found["leaf_weights"] if is_leaf else nodes)
                )
                if is_leaf:
                    found["leaf_targetids"].append(child[0][0])
                    found["leaf_weights"].append(child[0][1])
                else:
                    nodes.append(child)
        types = dict.fromkeys(("nodes_splits", "leaf_weights", "membership_values"), dtype)
        for name, own in (types | {"nodes_modes": "uint8"}).items():
            if name in found:
                found[name] = numpy_helper.from_array(np.array(found[name], own))
        return {**found, "tree_roots": range(len(self.roots))}
