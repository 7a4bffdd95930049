"""What the templates and `metadata.json` are told of a streamed input and of steps."""

from dataclasses import asdict
from typing import Any

import numpy as np

from microdeploy import metadata
from microdeploy.camera import Camera, framing_of
from microdeploy.emit.entry import Entry
from microdeploy.emit.stages import Stages
from microdeploy.literals import c_literal
from microdeploy.memory.plan import Plan, scratch_name
from microdeploy.memory.streaming import is_receiver
from microdeploy.options import CompileOptions
from microdeploy.program import Call, Port

# A mean is a sum times a factor with this many bits of fraction, which 32 bits just hold.
_FRACTION_BITS = 23


def resumable_values(plan: Plan, entry: Entry, options: CompileOptions) -> dict[str, Any]:
    """`stages` is None for a library that only runs whole."""
    values: dict[str, Any] = dict.fromkeys(("stages", "receiver", "camera"))
    if options.is_resumable:
        values["stages"] = Stages(plan, entry)
    if receiver := _receiver(plan):
        values["receiver"] = receiver
        if options.camera:
            values["camera"] = _camera(options.camera, plan.program.inputs[0][0], receiver)
    return values


def describe_stream(plan: Plan, options: CompileOptions) -> metadata.StreamedInput | None:
    if not (receiver := _receiver(plan)):
        return None
    port, frame, camera = plan.program.inputs[0][0], receiver.outputs[0], None
    if options.camera:
        framing = framing_of(options.camera, port)
        geometry = {k: v for k, v in asdict(framing).items() if k in metadata.Camera.model_fields}
        camera = metadata.Camera(**geometry, line_bytes=framing.width * framing.pixel_bytes)
    return metadata.StreamedInput(
        rows=port.row_shape[0],
        row_bytes=frame.row_bytes,
        channels_first=port.is_channels_first,
        buffered_rows=min(plan.placements[frame.storage].bytes, frame.bytes) // frame.row_bytes,
        camera=camera,
    )


def describe_steps(plan: Plan) -> metadata.Steps | None:
    if plan.steps is None:
        return None
    return metadata.Steps(
        bound_cycles=plan.steps.bound,
        estimated_longest_cycles=plan.steps.longest,
        estimated_count=plan.steps.count,
        oversized=plan.steps.oversized,
    )


def _receiver(plan: Plan) -> Call | None:
    return next(filter(is_receiver, plan.program.calls), None)


def _camera(camera: Camera, port: Port, receiver: Call) -> dict[str, Any]:
    framing = framing_of(camera, port)
    levels, how = camera.levels(port, framing.channels)
    tables = levels.T if np.any(levels != levels[:, :1]) else levels.T[:1]
    steps = tables.astype(np.float64) - np.arange(256)
    is_offset = port.dtype != "float32" and bool(np.all(steps == steps[0, 0]))
    highest = (31, 63, 31) if framing.format.startswith("rgb565") else (255,) * 3
    return {
        "framing": framing,
        "how": how,
        "sums": scratch_name(receiver),
        "fraction_bits": _FRACTION_BITS,
        "factors": [round((255 << _FRACTION_BITS) / (n * framing.downscale**2)) for n in highest],
        # What is added to a level, if that is all; or else a table for each channel, or for all.
        "offset": int(steps[0, 0]) if is_offset else None,
        "tables": [] if is_offset else [[c_literal(x, port.dtype) for x in row] for row in tables],
    }
