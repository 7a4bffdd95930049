"""An SSD's post-processing, and non-maximum suppression."""

import math
from typing import Any

import numpy as np

from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.detection import Detect, Reals, SuppressOneClass, strides_of
from microdeploy.ops.formulas import as_value
from microdeploy.ops.graph import Value
from microdeploy.plugin.loaded import decoded_options

_TYPES = ("float32", "int8", "uint8", "int16")
# The classes and the count are floats, which hold no larger integer exactly.
_MOST = 2**24
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@converts("CUSTOM:TFLite_Detection_PostProcess", dtypes=_TYPES, note="For one image.")
def detect(node: Node) -> list[Value]:
    options = _Options(node.operator.custom_options)
    require(len(node.values) == 3, f"it has {len(node.values)} inputs, and takes 3")
    offsets, scores, anchors = map(node.shape, range(3))
    require(len(offsets) == 3 and offsets[2] >= 4, f"its boxes are {list(offsets)}, not [1, N, 4]")
    require(offsets[0] == 1, f"it takes one image, and gets {offsets[0]}")
    boxes, classes = offsets[1], options.count("num_classes")
    require(boxes, "it has no boxes")
    require(anchors == (boxes, 4), f"its anchors are {list(anchors)}, for {boxes} boxes")
    require(
        scores in ((1, boxes, classes), (1, boxes, classes + 1)),
        f"its scores are {list(scores)}, for {boxes} boxes and a num_classes of {classes}",
    )
    overlap = options.number("nms_iou_threshold")
    require(0 < overlap <= 1, f"its nms_iou_threshold is {overlap:g}, not above 0 and at most 1")
    is_regular = options.number("use_regular_nms", default=0)
    values, reals = zip(*(_stored(node, at, node.shape(at)[-2:]) for at in range(3)), strict=True)
    layer = Detect(
        input_shape=scores[1:],
        dtype=reals[1].dtype,
        offsets=reals[0],
        scores=reals[1],
        anchors=reals[2],
        divisors=tuple(options.divisor(f"{axis}_scale") for axis in "yxhw"),
        classes=classes,
        most=options.count("max_detections"),
        most_of_a_class=options.count("detections_per_class", 100) if is_regular else None,
        rows_for_a_box=options.count("max_classes_per_detection"),
        score_threshold=options.number("nms_score_threshold", default=0),
        overlap_threshold=overlap,
    )
    return layer.emit_all(node.graph, *values)


class _Options:
    def __init__(self, raw: bytes) -> None:
        self._values = decoded_options(raw)
        require(self._values, "its options are missing or damaged")

    def _given(self, name: str, default: int | None) -> Any:
        value: Any = default if self._values.get(name) is None else self._values[name]
        require(value is not None, f"its option {name} is missing")
        require(isinstance(value, int | float), f"its {name} is not a number")
        require(abs(value) <= _LARGEST_FLOAT, f"its {name} is {value}")
        return value

    def number(self, name: str, default: int | None = None) -> float:
        return float(np.float32(self._given(name, default)))

    def divisor(self, name: str) -> float:
        require(value := self.number(name), f"its {name} is 0")
        return value

    def count(self, name: str, default: int | None = None) -> int:
        value = self._given(name, default)
        require(value >= 1 and value % 1 == 0, f"its {name} is {value}, not a positive integer")
        require(value <= _MOST, f"its {name} is {value}, which is above {_MOST:,}")
        return int(value)


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", dtypes=("float32",))
def suppress(node: Node) -> list[Value]:
    is_v5 = node.operator.type.endswith("5")
    wanted = 5 + is_v5
    require(len(node.values) == wanted, f"it has {len(node.values)} inputs, and takes {wanted}")
    for at in (1, *range(3, wanted)):
        dtype = node.tensor(at).dtype
        require(dtype == "float32", f"input {at} is {dtype}, and must be float32")
    for at in range(3, wanted):
        require(math.prod(node.shape(at)) == 1, f"input {at} must hold one number")
    boxes, most = math.prod(node.shape(1)), node.integer(2)
    require(
        boxes and (node.shape(0), node.shape(1)) == ((boxes, 4), (boxes,)),
        f"its boxes are {list(node.shape(0))} and its scores {list(node.shape(1))}, "
        "not [N, 4] and [N]",
    )
    require(most > 0, f"its max_output_size is {most}")
    overlap, least = (node.array(at).item() if node.is_constant(at) else None for at in (3, 4))
    require(overlap is None or 0 <= overlap <= 1, f"its iou_threshold is {overlap}, not 0 to 1")
    require(least is None or not math.isnan(least), "its score_threshold is NaN")
    sigma = node.array(5).item() if is_v5 else 0.0
    require(sigma == 0 or 1e-30 < sigma < math.inf, f"its soft_nms_sigma is {sigma:g}")
    corners, corner_reals = _stored(node, 0, (1, boxes, 4))
    scores, score_reals = _stored(node, 1, (1, 1, boxes), may_skip=least is not None)
    layer = SuppressOneClass(
        input_shape=(1, 1, boxes),
        dtype=score_reals.dtype,
        boxes=corner_reals,
        scores=score_reals,
        most_of_a_class=most,
        overlap_threshold=overlap,
        score_threshold=least,
        rows=most,
        gives_scores=is_v5,
        sigma=sigma,
    )
    computed = [node.value(at) for at in (3, 4) if not node.is_constant(at)]
    return layer.emit_all(node.graph, corners, scores, *computed)


def _stored(
    node: Node, position: int, shape: tuple[int, ...], may_skip: bool = True
) -> tuple[Value, Reals]:
    """An input from before its DEQUANTIZE, if it has one, so that no copy in float exists."""
    tensor, scope, strides = node.tensor(position), node.scope, strides_of(shape)
    if tensor.dtype != "float32":
        is_usable = tensor.is_scaled and tensor.scales.size == 1
        require(is_usable, f"input {position} is {tensor.dtype}, and needs float32 or one scale")
        reals = Reals(tensor.dtype, strides, tensor.scale, tensor.zero_point)
        require(reals.keeps_order, f"input {position} has the scale {tensor.scale:g}")
        return node.value(position), reals
    writer = scope.subgraph.producers.get(tensor.index)
    while writer and writer.type in ("RESHAPE", "SQUEEZE") and writer.inputs and writer.inputs[0]:
        writer = scope.subgraph.producers.get(writer.inputs[0].index)
    source = next(iter(writer.inputs), None) if writer and writer.type == "DEQUANTIZE" else None
    if may_skip and source and source.is_scaled and source.scales.size == 1:
        reals = Reals(source.dtype, strides, source.scale, source.zero_point)
        value = None if source.is_variable else scope.values.get(source.index, source.data)
        if reals.keeps_order and value is not None:
            place = scope.conversion.first_positions[scope.number] + writer.index
            scope.conversion.reasons[place] = "its reader dequantises only what it needs"
            return as_value(value), reals
    return node.value(position), Reals("float32", strides)
