"""Counts the instructions and RAM of an SSD's post-processing on an emulated Cortex-M4.

python -m benchmarks.detections
"""

import tempfile
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro import runtime

import microdeploy
from kit.detectors import as_float, postprocess, random_anchors
from kit.networks import Network

# Boxes, classes, and whether each class is suppressed on its own.
CASES = ((147, 3, False), (1917, 1, False), (1917, 90, False), (1917, 90, True))


def measure(boxes: int, classes: int, is_regular: bool, folder: Path) -> list[str]:
    net, shape = Network(), (1, boxes, classes + 1)
    inputs = net.input((1, boxes, 4), "int8", 0.02, 0), net.input(shape, "int8", 1 / 256, -128)
    reals = [*(as_float(net, x) for x in inputs), random_anchors(net, boxes)]
    results = postprocess(net, *reals, max_detections=10, use_regular_nms=is_regular)
    model = net.save(folder / "postprocess.tflite", *results)
    scores = net.random.integers(-128, -100, shape, np.int8)
    passing = net.random.choice(boxes, 40, replace=False), net.random.integers(classes, size=40) + 1
    scores[0][passing] = net.random.integers(-40, 128, 40)
    sample = net.random.integers(-128, 128, (1, boxes, 4), np.int8), scores
    np.savez(folder / "sample.npz", *sample)
    deployment = microdeploy.Deployment(model, board="mps2_an386", out=folder / "out")
    if not deployment.validate(data=folder / "sample.npz"):
        raise SystemExit("The detections differ from TFLite Micro's.")
    profile = deployment.profile(data=folder / "sample.npz")
    metadata = deployment.compile().metadata
    figures = (
        profile.total,
        metadata["functions"][-1]["workspace_bytes"],
        profile.stack_bytes,
        metadata["memory"]["ram_bytes"],
        _smallest_arena(model),
    )
    mode = "regular" if is_regular else "fast"
    return [f"{boxes:,} × {classes}, {mode}", *(f"{figure:,}" for figure in figures)]  # noqa: RUF001


def _smallest_arena(model: Path) -> int:
    """TFLite Micro's, on this machine and to the next kB."""
    low, high = 1, 8192
    while low < high:
        middle = (low + high) // 2
        try:
            runtime.Interpreter.from_file(str(model), arena_size=middle * 1000)
            high = middle
        except RuntimeError:
            low = middle + 1
    return low * 1000


def main() -> None:
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join(measure(*case, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
