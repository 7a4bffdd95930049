"""Detections as `run` prints them: one line each, and nothing beyond the count."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from microdeploy.validate.answers import Named

_ROWS_SHOWN = 20


def detection_lines(
    metadata: Mapping[str, Any], result: Sequence[np.ndarray], classes: Sequence[Named]
) -> dict[int, list[str]]:
    """For the outputs that hold detections, by position: the lines that stand for each."""
    ports, lines = metadata["outputs"], dict[int, list[str]]()
    # An output may be only a part of its buffer.
    positions = {(port["buffer"], math.prod(port["shape"])): at for at, port in enumerate(ports)}
    for function in metadata["functions"]:
        written = [item for item in function["arguments"] if item["role"] == "output"]
        held = [
            positions.get((x["place"].get("buffer"), math.prod(x["shape"])), -1) for x in written
        ]
        if function["kernel"] == "detect" and -1 not in held:
            names = next(filter(None, (ports[at].get("class_names") for at in held)), ())
            lines |= {at: list[str]() for at in held}
            lines[min(held)] = list(_boxes([result[at] for at in held], names))
    for at, port in enumerate(ports):
        if (counter := port.get("count_output")) is not None:
            entries = np.moveaxis(result[at], port.get("count_axis", 0), 0)
            count = int(result[counter].item())
            lines[at], lines[counter] = [f"{port['name']}: {count} of at most {len(entries)}"], []
            named = classes[at]
            found = named if isinstance(named, list) else [named] * len(entries)
            shown = zip(entries[: min(count, _ROWS_SHOWN)], found, strict=False)
            lines[at] += [f"  {_numbers(x)}" + f"  -> {name}" * bool(name) for x, name in shown]
            lines[at] += ["  ..."] * (count > _ROWS_SHOWN)
    return lines


def _boxes(outputs: Sequence[np.ndarray], names: Sequence[str]) -> Iterator[str]:
    boxes, classes, scores, count = outputs
    yield f"detections: {count.item():g}"
    rows = zip(boxes.reshape(-1, 4), classes.ravel().astype(int), scores.ravel(), strict=True)
    # A detection may have several rows, one for each of its best classes.
    for (top, left, bottom, right), label, score in (row for row in rows if row[0].any()):
        name = f"{names[label]} (class {label})" if label < len(names) else f"class {label}"
        place = f"y {top:.4g} to {bottom:.4g}, x {left:.4g} to {right:.4g}"
        yield f"  {name}, score {score:.3g}, {place}"


def _numbers(entry: np.ndarray) -> str:
    values = np.ravel(entry).tolist()
    return " ".join(f"{x:.6g}" for x in values[:_ROWS_SHOWN]) + " ..." * (len(values) > _ROWS_SHOWN)
