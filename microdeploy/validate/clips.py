"""A clip gives many inferences. One of them stands for it, and some are detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from microdeploy.audio.fitting import score_names
from microdeploy.device.session import Session
from microdeploy.device.sound import Inference, is_sound, padded, push_sound
from microdeploy.errors import InputError
from microdeploy.metadata import Frontend, Metadata
from microdeploy.progress import working_on
from microdeploy.validate.datasets import Dataset
from microdeploy.validate.samples import Sample


@dataclass(frozen=True)
class Detection:
    # From the start of the sound to the last sample that the inference heard.
    seconds: float
    class_index: int
    class_name: str | None


@dataclass(frozen=True)
class Clip:
    """A sound that `run` played. Its numbers count the run's `samples`, one for each inference."""

    file: Path | None
    seconds: float
    first_sample: int
    # For each of its inferences, as in a `Detection`.
    times: tuple[float, ...]
    # The one with the greatest score for a class that is not ignored.
    strongest_sample: int
    detections: tuple[Detection, ...]


@dataclass(frozen=True, eq=False)
class Heard:
    """An inference that `Session.push_audio` caused."""

    # As in a `Detection`, since the session began or was reset.
    seconds: float
    outputs: list[np.ndarray]
    detection: Detection | None


@dataclass
class Microphone:
    """Plays one stream, in pieces."""

    metadata: Metadata
    inferences: int = 0

    def push(self, session: Session, samples: ArrayLike) -> list[Heard]:
        if (frontend := self.metadata.frontend) is None:
            raise InputError(f"{self.metadata.name} takes no sound.", "Give it a `frontend`.")
        array = np.asarray(samples)
        is_whole = array.dtype.kind in "iu" and np.array_equal(array, array.astype(np.int16))
        if array.ndim != 1 or (array.size and not is_whole):
            raise InputError(
                f"`push_audio` takes a row of int16 samples, not {array.dtype}{list(array.shape)}.",
                f"Give one channel at {frontend.sample_rate:,} Hz, from -32768 to 32767.",
            )
        found = list(enumerate(push_sound(session, self.metadata, array), self.inferences))
        self.inferences += len(found)
        return [
            Heard(_seconds(number, frontend), item.outputs, _detection(item, number, self.metadata))
            for number, item in found
        ]


def play_clips(
    session: Session, metadata: Metadata, dataset: Dataset, traces_all: bool
) -> tuple[list[Inference], list[Clip]]:
    if not all(map(is_sound, dataset.samples)):
        raise InputError("The inputs mix sound with other data.", "Run each kind on its own.")
    frontend, clips = frontend_of(metadata), []
    inferences: list[Inference] = []
    with working_on("Playing sound") as update:
        played: list[list[Inference]] = []
        for (sound,) in dataset.samples:
            update(f"Playing sound: clip {len(played) + 1} of {len(dataset.samples)}")
            played.append(_play(session, metadata, sound, traces_all))
    for (sound,), file, own in zip(dataset.samples, dataset.files, played, strict=True):
        first = len(inferences)
        found = (_detection(item, number, metadata) for number, item in enumerate(own))
        clip = Clip(
            file=file,
            seconds=len(sound) / frontend.sample_rate,
            first_sample=first,
            times=tuple(_seconds(number, frontend) for number in range(len(own))),
            strongest_sample=first + strongest([item.outputs for item in own], frontend),
            detections=tuple(filter(None, found)),
        )
        clips.append(clip)
        inferences += own
    return inferences, clips


def _play(
    session: Session, metadata: Metadata, sound: np.ndarray, traces_all: bool = False
) -> list[Inference]:
    """From a fresh start."""
    session.reset()
    return push_sound(session, metadata, padded(sound, frontend_of(metadata)), None, traces_all)


def clip_outputs(session: Session, metadata: Metadata, sound: np.ndarray) -> Sample:
    """Those that stand for a clip that is played from a fresh start."""
    results = [inference.outputs for inference in _play(session, metadata, sound)]
    return results[strongest(results, frontend_of(metadata))]


def frontend_of(metadata: Metadata) -> Frontend:
    assert metadata.frontend is not None
    return metadata.frontend


def strongest(results: Sequence[Sample], frontend: Frontend) -> int:
    """Without scores, the last."""
    if frontend.scores_output is None:
        return len(results) - 1
    scores = np.array([outputs[frontend.scores_output].ravel() for outputs in results])
    return int(np.delete(scores, frontend.ignored_classes, axis=1).max(axis=1).argmax())


def _seconds(inference: int, frontend: Frontend) -> float:
    return (frontend.first_samples + inference * frontend.stride_samples) / frontend.sample_rate


def _detection(inference: Inference, number: int, metadata: Metadata) -> Detection | None:
    """`number` counts inferences from the start."""
    if (found := inference.detected) is None:
        return None
    frontend = frontend_of(metadata)
    port = metadata.outputs[frontend.scores_output or 0]
    names = score_names(port.shape, port.class_names)
    return Detection(_seconds(number, frontend), found, names[found] if names else None)
