"""Detectors in TensorFlow Lite's format: their last operators, and a whole SSD."""

import math

import numpy as np
from flatbuffers import flexbuffers

from kit.networks import Network
from kit.tflite_writer import options

POSTPROCESS = "TFLite_Detection_PostProcess"
SETTINGS = {
    "max_detections": 5,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.5,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def as_float(net, x):
    if x.dtype == "float32":
        return x
    return net.operator("DEQUANTIZE", [x], net.tensor(x.shape, "float32"))


def random_anchors(net, count, dtype="float32"):
    centres, sizes = (net.random.uniform(*span, (count, 2)) for span in ((0.2, 0.8), (0.2, 0.6)))
    return _anchors(net, np.hstack([centres, sizes]), dtype)


def _anchors(net, values, dtype):
    if dtype == "float32":
        return net.constant(np.float32(values))
    zero_point = int(np.iinfo(dtype).min)
    return net.constant((np.round(values * 255) + zero_point).astype(dtype), 1 / 255, zero_point)


def postprocess(net, offsets, scores, anchors, *, background=True, has_shapes=True, **settings):
    """Boxes, classes, scores and the count. A setting of None is left out."""
    settings = SETTINGS | {"num_classes": scores.shape[-1] - background} | settings
    shapes = [()] * 4
    if has_shapes:
        rows = settings["max_detections"] * settings["max_classes_per_detection"]
        shapes = [(1, rows, 4), (1, rows), (1, rows), (1,)]
    results = [net.tensor(shape, "float32") for shape in shapes]
    net.operator(POSTPROCESS, [offsets, scores, anchors], results)
    given = {name: value for name, value in settings.items() if value is not None}
    net.graph.operators[-1].customOptions = list(flexbuffers.Dumps(given))
    return results


def suppression(net, boxes, scores, most=6, overlap=0.4, least=0.1, sigma=None):
    """With `sigma` it is version 5, whose scores come between the indices and the count."""
    limits = [overlap, least, *[sigma] * (sigma is not None)]
    limits = [net.constant(np.float32(x)) if np.isscalar(x) else x for x in limits]
    results = [net.tensor((max(most, 0),), dtype) for dtype in ("int32", "float32")]
    results[len(limits) - 1 :] = [net.tensor((), "int32")]
    inputs = [boxes, scores, net.constant(np.int32(most)), *limits]
    return net.operator(f"NON_MAX_SUPPRESSION_V{len(limits) + 2}", inputs, results)


def ssd(path, dtype="int8", size=48, classes=3, **settings):
    """A backbone, three heads with three anchors for each cell, and the post-processing."""
    net = Network()
    x = net.conv(net.image((1, size, size, 3), dtype), 8, stride=2, activation="RELU6", gain=2)
    offsets, logits, anchors = [], [], []
    for level, channels in enumerate((8, 16, 16, 16)):
        x = net.depthwise(x, stride=2, activation="RELU6", gain=2)
        x = net.conv(x, channels, 1, activation="RELU6", gain=2)
        if level:
            cells, side = x.shape[1], 0.15 * (level + 1)
            for parts, width in ((offsets, 4), (logits, classes + 1)):
                head = net.conv(x, 3 * width, 1, scale=0.04, zero_point=5)
                parts.append(net.reshape(head, (1, 3 * cells**2, width)))
            anchors += [
                ((row + 0.5) / cells, (column + 0.5) / cells, side / ratio, side * ratio)
                for row, column in np.ndindex(cells, cells)
                for ratio in (1, math.sqrt(2), math.sqrt(0.5))
            ]

    def joined(parts):
        whole = net.like(parts[0], (1, len(anchors), parts[0].shape[2]))
        return net.operator("CONCATENATION", parts, whole, options("ConcatenationOptions", axis=1))

    logits = joined(logits)
    quantization = (1 / 256, -128) if dtype == "int8" else ()
    scores = net.operator("LOGISTIC", [logits], net.tensor(logits.shape, dtype, *quantization))
    inputs = joined(offsets), scores, _anchors(net, np.array(anchors), dtype)
    settings = {"max_detections": 10, "nms_score_threshold": 0.93} | settings
    return net.save(path, *postprocess(net, *(as_float(net, x) for x in inputs), **settings))
