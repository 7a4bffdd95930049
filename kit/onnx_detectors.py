"""Detectors in ONNX, with the tails that exporters put after their non-maximum suppression."""

import sys


def filled_up(g, table, rows, fill=None):
    """With rows added at its end, until it has `rows`."""
    lacking = g.Sub([rows], g.Gather(g.Shape(table), [0]))
    return g.Pad(table, g.Concat([0, 0], lacking, [0], axis=0), *[fill] * (fill is not None))


def kept_indices(g, boxes, scores, overlap=0.4):
    """As torchvision's `nms` is exported."""
    inputs = g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1])
    kept = g.NonMaxSuppression(*inputs, [sys.maxsize], [overlap])
    return g.Squeeze(g.Gather(kept, [2], axis=1), [1])


def best_boxes(g, x):
    """From [N, 5]: a box and its score in each row."""
    boxes, scores = g.Slice(x, [0], [4], [1]), g.Gather(x, 4, axis=1)
    return g.Gather(x, g.Slice(kept_indices(g, boxes, scores), [0], [3]))


def conv_detector(g, x):
    """From an image [1, 3, 8, 8], with two classes: the rows of what is kept, and their boxes."""
    x = g.Relu(g.conv(x, 8, 3, 3, 3, pads=[1] * 4))
    boxes, scores = (
        g.Reshape(g.Sigmoid(g.conv(x, width, 8, 3, 3)), [1, width, 36]) for width in (4, 2)
    )
    boxes = g.Transpose(boxes, perm=[0, 2, 1])
    kept = g.NonMaxSuppression(boxes, scores, [6], [0.7], [0.55], center_point_box=1)
    return kept, g.Gather(boxes, g.Gather(kept, 2, axis=1), axis=1)
