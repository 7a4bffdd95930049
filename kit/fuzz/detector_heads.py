"""Post-processing that reads a random graph's last tensor as boxes and scores."""

import math

import numpy as np

from kit import detectors
from kit.onnx_detectors import filled_up

_MOST_BOXES = 300


def _sizes(shape, head):
    """The numbers of boxes, which may be 0, and of scores for each."""
    columns = head.get("columns", 1)
    return min(math.prod(shape) // max(columns, 4), _MOST_BOXES), columns


def _level(x, statistics, head):
    """A threshold that some scores pass."""
    mean, spread = statistics
    return 0.0 if x.scale is None else float(round(mean + head.get("level", 0) * spread) * x.scale)


def add_tflite_head(net, x, head):
    (boxes, columns), size = _sizes(x.shape, head), math.prod(x.shape)
    if not boxes:
        return
    flat, kind = net.reshape(x, (1, 1, 1, size)), head.get("kind", "fast")
    is_alone = kind in ("v4", "v5", "soft")

    def part(start, *shape):
        numbers = net._sliced(flat, 3, start % size, math.prod(shape))
        return detectors.as_float(net, net.reshape(numbers, shape))

    most, overlap = head.get("most", 5), head.get("overlap", 0.5)
    least = _level(x, net.statistics[x.index], head)
    if is_alone:
        inputs = part(0, boxes, 4), part(-boxes, boxes)
        sigma = {"v4": None, "v5": 0.0, "soft": 0.4}[kind]
        results = detectors.suppression(net, *inputs, most, overlap, least, sigma)
    else:
        divisor = 20.0 if x.scale is None else float(x.scale * 150 * net.widening)
        results = detectors.postprocess(
            net,
            part(0, 1, boxes, 4),
            part(-boxes * columns, 1, boxes, columns),
            detectors.random_anchors(net, boxes),
            background=head.get("background", False) and columns > 1,
            use_regular_nms=kind == "regular",
            max_classes_per_detection=2 if kind == "several" else 1,
            detections_per_class=head.get("of_a_class", 100),
            max_detections=most,
            nms_iou_threshold=overlap,
            nms_score_threshold=least,
            **{f"{axis}_scale": divisor for axis in "yxhw"},
        )
    for result in results:
        net.compare(result, "a detector's head")


def onnx_head(g, real, x, head):
    """The names of its outputs, whose sizes are fixed."""
    (boxes, columns), most = _sizes(x.shape, head), head.get("most", 5)
    if not boxes:
        return []
    flat, is_masked = g.Reshape(real, [-1]), head.get("kind") in ("v4", "soft")
    columns = 1 if is_masked else columns
    corners = g.Reshape(g.Slice(flat, [0], [4 * boxes]), [1, boxes, 4])
    scores = g.Reshape(g.Slice(flat, [-columns * boxes], [2**31]), [1, boxes, columns])
    scores, least = g.Transpose(scores, perm=[0, 2, 1]), _level(x, x.statistics, head)
    if is_masked:
        passing = g.Squeeze(g.NonZero(g.Greater(g.Reshape(scores, [-1]), least)), [0])
        corners, scores = g.Gather(corners, passing, axis=1), g.Gather(scores, passing, axis=2)
    limits = [head.get("of_a_class", 100)], [head.get("overlap", 0.5)], np.float32([least])
    kept = g.NonMaxSuppression(
        corners, scores, *limits, center_point_box=int(head.get("background", False))
    )
    return [filled_up(g, g.Slice(kept, [0], [most]), most)]
