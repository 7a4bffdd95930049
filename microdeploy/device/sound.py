"""The host's side of `templates/apps/audio.c.j2`, which feeds `NAME_push_audio`."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microdeploy.audio_parameters import SERIAL_SAMPLES
from microdeploy.device.protocol import REGION_INPUT
from microdeploy.device.session import Session
from microdeploy.device.tracer import REPORT, Trace, read_traced, record, set_traced
from microdeploy.metadata import Frontend, Metadata

_SOUND = REGION_INPUT + 1
# In a report, in place of a function's index.
_INFERENCE_DONE = 0xFFFFFFFF


class Sound(np.ndarray):
    """Mono int16 samples at the front end's rate. As a `Sample`, it stands for a whole clip."""


@dataclass(frozen=True)
class Inference:
    outputs: list[np.ndarray]
    detected: int | None
    # The model's input. Empty unless that was asked for.
    features: np.ndarray
    trace: Trace


def is_sound(sample: Sequence[np.ndarray]) -> bool:
    return any(isinstance(array, Sound) for array in sample)


def padded(sound: np.ndarray, frontend: Frontend) -> np.ndarray:
    """A short clip ends in silence, as in training, until the model has run and can decide."""
    more = frontend.decision.smoothing_inferences - 1 if frontend.decision else 0
    least = frontend.first_samples + more * frontend.stride_samples
    return np.pad(np.asarray(sound), (0, max(least - len(sound), 0)))


def push_sound(
    session: Session,
    metadata: Metadata,
    samples: np.ndarray,
    likely_features: Sequence[np.ndarray] | None = None,
    traces_all: bool = False,
) -> list[Inference]:
    """With `likely_features`, it fetches the features too. A right guess spares the line."""
    functions, port = metadata.functions, metadata.inputs[0]
    inferences: list[Inference] = []
    features: list[np.ndarray] = []
    trace: Trace = {}

    def collect(report: bytes) -> None:
        index, number, offset, count, checksum = REPORT.unpack(report)
        if index == _INFERENCE_DONE:
            detected = number - 1 if number else None
            seen = features.pop() if features else np.empty(0, port.dtype)
            inferences.append(Inference(session.outputs(), detected, seen, dict(trace)))
            trace.clear()
        elif index < len(functions):
            record(trace, functions, (index, number), offset, read_traced(session, count))
        else:
            guesses = (item.tobytes() for item in (likely_features or ())[len(inferences) :][:1])
            right = next((guess for guess in guesses if zlib.crc32(guess) == checksum), None)
            data = right or read_traced(session, count)
            features.append(np.frombuffer(data, port.dtype).reshape(port.shape))

    # The features are traced as if by one more function.
    traced = [
        *range(len(functions) * traces_all),
        *[len(functions)] * (likely_features is not None),
    ]
    for start in range(0, len(samples), SERIAL_SAMPLES):
        chunk = samples[start : start + SERIAL_SAMPLES]
        set_traced(session, traced, len(functions))
        _send(session, chunk, len(chunk), is_reported=True)
        session.compute(collect)
    return inferences


def push_noise(session: Session, count: int) -> None:
    """All in one request, which reports nothing."""
    noise = np.random.default_rng(0).normal(0, 1000, SERIAL_SAMPLES)
    _send(session, noise, count, is_reported=False)
    session.compute()


def _send(session: Session, chunk: np.ndarray, count: int, is_reported: bool) -> None:
    session.write(_SOUND, struct.pack("<ii", count, is_reported) + chunk.astype("<i2").tobytes())
