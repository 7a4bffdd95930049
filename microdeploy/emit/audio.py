"""What `audio.h.j2` and `audio.c.j2` need to write `NAME_push_audio`."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

from microdeploy.audio import programs
from microdeploy.audio.plans import AudioPlan
from microdeploy.emit.entry import Entry
from microdeploy.emit.symbols import Symbols
from microdeploy.literals import c_literal
from microdeploy.memory.plan import Plan
from microdeploy.metadata import Decision
from microdeploy.options import CompileOptions
from microdeploy.program import STORED_TYPES, Port


def audio_values(
    audio: AudioPlan, plan: Plan, symbols: Symbols, options: CompileOptions
) -> dict[str, Any]:
    """Its `entry` runs the model alone, and holds the helpers of all parts."""

    def entry_of(part: Plan) -> Entry:
        return Entry(replace(plan, schedule=part.schedule), symbols, options)

    entry, frontend = entry_of(audio.model), audio.frontend
    parts = {"frame": audio.frame, "history": audio.history}
    values: dict[str, Any] = {
        "frontend": frontend,
        "context_samples": audio.context_samples,
        "ready": f"0x{programs.READY:08X}",
        "history": None,
    }
    for name, part in parts.items():
        if part:
            own = entry_of(part)
            entry.helpers.definitions |= own.helpers.definitions
            values[name] = own.statements
    values["row"] = audio.frame.program.outputs[0][1]
    names = ("SAMPLES", "HISTORY", "PROGRESS", "FRAMES", "OUTPUTS", "SCORES")
    values |= {name: entry.macros.get(getattr(programs, name)) for name in names}
    values["copy_down"] = entry.helpers["copy_down"]
    if frontend.decision:
        scores = audio.model.program.outputs[frontend.scores_output or 0][0]
        values["scores"] = _scores(scores, frontend.decision, frontend.ignored_classes)
    return {"entry": entry, "audio": values}


def _scores(port: Port, decision: Decision, ignored: list[int]) -> dict[str, Any]:
    """The mean is above the threshold where the sum of the stored scores is above `limit`."""
    count = decision.smoothing_inferences
    if port.scale is None:
        limit = c_literal(decision.threshold * count, "float32")
    else:
        steps = Fraction(str(decision.threshold)) / Fraction(port.scale) + (port.zero_point or 0)
        limit = str(math.floor(steps * count))
    return {
        "type": STORED_TYPES[port.dtype],
        "sum_type": "float" if port.scale is None else "int32_t",
        "classes": math.prod(port.shape),
        "bytes": port.bytes,
        "ignored": ignored,
        "limit": limit,
    }
