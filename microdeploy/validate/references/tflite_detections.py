"""Restates a model so that its detections are defined, while the references' kernels still pick.

Those leave rows beyond the count unwritten, and LiteRT orders equal scores as its C++ library's
heap happens to. Of equal scores the first wins in TFLite Micro, in TensorFlow, and here.
"""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from microdeploy.validate.references.litert_operators import Writer, code_of, listed

_CODES, _TYPES = schema.BuiltinOperator, schema.TensorType
_SUPPRESSIONS = (_CODES.NON_MAX_SUPPRESSION_V4, _CODES.NON_MAX_SUPPRESSION_V5)
# One or two of the smallest steps of a float, as a share of it. Then a step for zero.
_LAST_BIT, _TINY = 2.0**-23, 1e-30
# A few times what float arithmetic may move an overlap by.
_OVERLAP_ROUNDING = 1e-5


def is_detection(model: Any, operator: Any) -> bool:
    return _is_postprocess(model, operator) or code_of(model, operator) in _SUPPRESSIONS


def has_several_classes_a_box(model: Any, operator: Any) -> bool:
    if not _is_postprocess(model, operator):
        return False
    options = _options(operator)
    return options["max_classes_per_detection"] > 1 and not options.get("use_regular_nms")


def move_overlap_threshold(model: Any, operator: Any, direction: int) -> None:
    """The references decode boxes in double, so an overlap may fall on the other side of it."""
    if direction and _is_postprocess(model, operator):
        options = _options(operator)
        moved = options["nms_iou_threshold"] * (1 + direction * _OVERLAP_ROUNDING)
        options["nms_iou_threshold"] = min(moved, 1.0)
        operator.customOptions = list(flexbuffers.Dumps(options))


def restate_detections(model: Any, for_micro: bool = False) -> None:
    """TFLite Micro has no suppression on its own, and is left to say so."""
    for graph in model.subgraphs:
        writer = _Writer(model, graph)
        for operator in graph.operators or []:
            if _is_postprocess(model, operator):
                _postprocess(writer, operator)
            elif code_of(model, operator) in _SUPPRESSIONS and not for_micro:
                _suppression(writer, operator)
            else:
                writer.operators.append(operator)
        graph.operators = writer.operators


def _is_postprocess(model: Any, operator: Any) -> bool:
    return model.operatorCodes[operator.opcodeIndex].customCode == b"TFLite_Detection_PostProcess"


def _options(operator: Any) -> dict[str, Any]:
    return flexbuffers.Loads(bytes(operator.customOptions))


class _Writer(Writer):
    def new(self, dtype: str = "float32", shape: Any = ()) -> int:
        """Only TFLite Micro needs the shape."""
        return self.like(0, list(shape), type=getattr(_TYPES, dtype.upper()), quantization=None)

    def apply(self, name: str, *inputs: int, dtype: str = "float32", **options: Any) -> int:
        return self.add(getattr(_CODES, name), list(inputs), self.new(dtype), **options)

    def several(self, name: str, inputs: list[int], dtypes: str, **options: Any) -> list[int]:
        results = list(map(self.new, dtypes.split()))
        self.add(getattr(_CODES, name), inputs, results[0], **options)
        self.operators[-1].outputs = results
        return results

    def floats(self, values: Any) -> int:
        return self.constant(values, "float32")

    def gather(self, data: int, positions: int, dtype: str = "float32") -> int:
        return self.apply("GATHER", data, positions, dtype=dtype, table="GatherOptions")

    def arithmetic(self, name: str, a: int, b: int) -> int:
        return self.apply(name, a, b, table=f"{name.title()}Options")

    def lowered(self, scores: int, steps: int) -> int:
        share = self.arithmetic("MUL", self.apply("ABS", scores), self.floats(_LAST_BIT))
        step = self.arithmetic("ADD", share, self.floats(_TINY))
        return self.arithmetic("SUB", scores, self.arithmetic("MUL", step, steps))

    def counted(self, values: int, places: np.ndarray, count: int, target: int) -> None:
        """`target` gets zeros where `places` is not below `count`."""
        dtype = "int32" if self.tensors[target].type == _TYPES.INT32 else "float32"
        limits = self.constant(places, str(places.dtype))
        is_used = self.add(_CODES.LESS, [limits, count], self.new("bool", places.shape))
        zeros = self.constant(np.zeros(places.shape), dtype)
        self.add(_CODES.SELECT_V2, [is_used, values, zeros], target)


def _postprocess(writer: _Writer, operator: Any) -> None:
    """TFLite Micro also takes only floats, and needs the shapes that old files leave out."""
    options, inner = _options(operator), copy.copy(operator)
    inner.inputs = [
        x
        if writer.tensors[x].type == _TYPES.FLOAT32
        else writer.add(_CODES.DEQUANTIZE, [x], writer.plain(x, _TYPES.FLOAT32))
        for x in listed(operator.inputs)
    ]
    each, classes = int(options["max_classes_per_detection"]), int(options["num_classes"])
    places = np.arange(int(options["max_detections"]) * each, dtype=np.float32)[None]
    if has_several_classes_a_box(writer.model, operator):
        places = np.where(places % each < classes, places // each, np.float32(np.inf))
        inner.inputs[1] = _classes_apart(writer, inner.inputs[1], classes)
    *targets, count = listed(operator.outputs)
    tables = [np.repeat(places[..., None], 4, 2), places, places]
    shapes = [*(table.shape for table in tables), (1,)]
    for index, shape in zip((*targets, count), shapes, strict=True):
        writer.tensors[index].shape, writer.tensors[index].shapeSignature = list(shape), None
    inner.outputs = [*map(writer.like, targets), count]
    writer.operators.append(inner)
    for values, table, target in zip(inner.outputs, tables, targets, strict=False):
        writer.counted(values, table, count, target)


def _classes_apart(writer: _Writer, scores: int, classes: int) -> int:
    """Lowers each class of a box but its best, and later ones more."""
    last_axis, size = writer.constant(2), writer.constant([-1, -1, classes])
    columns = writer.tensors[scores].shape[-1]
    scores = writer.apply("SLICE", scores, writer.constant([0, 0, columns - classes]), size)
    settings = {"table": "ArgMaxOptions", "outputType": _TYPES.INT32}
    best = writer.apply("ARG_MAX", scores, last_axis, dtype="int32", **settings)
    best = writer.apply("EXPAND_DIMS", best, last_axis, dtype="int32")
    is_best = writer.apply("EQUAL", best, writer.constant(range(classes)), dtype="bool")
    steps = writer.apply("SELECT_V2", is_best, writer.floats(0), writer.floats(range(classes)))
    return writer.lowered(scores, steps)


def _suppression(writer: _Writer, operator: Any) -> None:
    """LiteRT gets the boxes in order, with scores of which no two are equal."""
    boxes, scores, most, overlap, least, *sigma = listed(operator.inputs)
    indices, *new_scores, count = listed(operator.outputs)
    length = writer.apply(
        "SHAPE", scores, dtype="int32", table="ShapeOptions", outType=_TYPES.INT32
    )
    length = writer.apply("RESHAPE", length, writer.constant([]), dtype="int32")
    scores, order = writer.several("TOPK_V2", [scores, length], "float32 int32")
    places = writer.apply("RANGE", writer.constant(0), length, writer.constant(1), dtype="int32")
    places = writer.apply("CAST", places)
    boxes = _with_areas(writer, writer.gather(boxes, order), places)
    is_soft = bool(sigma) and _number(writer, sigma[0], "float32") > 0
    if is_soft:
        _, runs = writer.several(
            "UNIQUE", [scores], "float32 int32", table="UniqueOptions", idxOutType=_TYPES.INT32
        )
        starts = writer.apply("UNSORTED_SEGMENT_MIN", places, runs, length)
        keys = writer.lowered(scores, writer.arithmetic("SUB", places, writer.gather(starts, runs)))
    else:
        passes = writer.apply("GREATER", scores, least, dtype="bool")
        least = writer.floats(-np.inf)
        keys = writer.apply("SELECT_V2", passes, writer.apply("NEG", places), least)
    inner = copy.copy(operator)
    inner.inputs = [boxes, keys, most, overlap, least, *sigma]
    inner.outputs = [writer.new("int32"), *(writer.new() for _ in new_scores), count]
    writer.operators.append(inner)
    rows = np.arange(_number(writer, most, "int32"), dtype=np.int32)
    writer.counted(writer.gather(order, inner.outputs[0], "int32"), rows, count, indices)
    for target in new_scores:
        values = inner.outputs[1] if is_soft else writer.gather(scores, inner.outputs[0])
        writer.counted(values, rows, count, target)


def _with_areas(writer: _Writer, boxes: int, places: int) -> int:
    """LiteRT picks a box without area again and again. A square far away overlaps nothing too."""
    lows, highs = (
        writer.apply("SLICE", boxes, writer.constant([0, start]), writer.constant([-1, 2]))
        for start in (0, 2)
    )
    sides, axis = writer.arithmetic("SUB", highs, lows), writer.constant(1)
    areas = writer.apply("REDUCE_PROD", sides, axis, table="ReducerOptions", keepDims=True)
    is_flat = writer.apply("EQUAL", areas, writer.floats(0), dtype="bool")
    corner = writer.floats(np.array([0, 0, 1, 1]) + 2**23)
    squares = writer.arithmetic("ADD", writer.apply("EXPAND_DIMS", places, axis), corner)
    return writer.apply("SELECT_V2", is_flat, squares, boxes)


def _number(writer: Writer, index: int, dtype: str) -> Any:
    """One that the file computes from constants has no data, and LiteRT then gives no answer."""
    data = writer.model.buffers[writer.tensors[index].buffer].data
    if data is None:
        raise ValueError("a limit of its non-maximum suppression is not stored in the file")
    return np.frombuffer(bytes(data), dtype)[0]
