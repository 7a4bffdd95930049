"""Reads WAV and FLAC files as a front end takes them: mono, 16 bits, and at its own rate."""

import logging
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microdeploy.audio_parameters import PRESETS, MelFrontend, parameters_of
from microdeploy.device.sound import Sound
from microdeploy.errors import InputError
from microdeploy.validate.samples import Port, split_samples

_log = logging.getLogger(__name__)

_FULL_SCALE = 32768
# A recorder that cannot seek back writes at least this, for a length that it does not know.
_UNKNOWN_BYTES = 0x7FFF0000


@dataclass(frozen=True)
class Recording:
    # From -1 to 1, with a column for each channel.
    values: np.ndarray
    rate: int
    encoding: str


def open_sound(path: Path) -> Recording:
    import soundfile

    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            recording = Recording(
                file.read(file.frames, "float32", True), file.samplerate, file.subtype_info
            )
            stated = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    except soundfile.LibsndfileError as error:
        message = f"Cannot read {path} as sound: {error.error_string}"
        raise InputError(message, "Save it as a WAV file with 16-bit PCM.") from error
    if not recording.values.size:
        raise InputError(f"{path} holds no samples.")
    if not np.isfinite(recording.values).all():
        raise InputError(f"{path} holds NaN or infinity, which is no sound.")
    if stated and int(stated[2]) < int(stated[1]) < _UNKNOWN_BYTES:
        share = int(stated[2]) / int(stated[1])
        _log.warning("%s is cut off: it has %.0f%% of the sound that it states.", path, 100 * share)
    return recording


def is_bare_sound(content: object, port: Port) -> bool:
    """Whether an array can only be meant as samples for a front end."""
    if not isinstance(content, np.ndarray) or content.dtype != np.int16 or content.ndim != 1:
        return False
    return bool(content.size) and (port.dtype, math.prod(port.shape)) != ("int16", content.size)


def sound_samples(
    recording: Recording | np.ndarray, path: Path, port: Port, frontend: str | MelFrontend | None
) -> tuple[list[np.ndarray], str]:
    """One `Sound`, or without a front end the model's own inputs, and a phrase on how."""
    if isinstance(recording, np.ndarray):
        return [recording.view(Sound)], "sound, taken to be at the front end's rate"
    channels, rate = recording.values.shape[1], recording.rate
    mono, changes = (
        recording.values.mean(axis=1),
        [f"the mean of {channels} channels"] * (channels > 1),
    )
    if np.abs(mono).max() < 0.1 * np.abs(recording.values).max() and channels <= 2:
        _log.warning("The channels of %s cancel each other. Save one of them alone.", path)
    if frontend is None:
        how = ", ".join([f"a waveform at its own {rate:,} Hz", *changes])
        return _waveforms(mono, path, port), how
    if rate != (wanted := parameters_of(frontend).sample_rate):
        import soxr

        mono = soxr.resample(mono, rate, wanted)
        changes.append(f"resampled from {rate:,} to {wanted:,} Hz")
    changes += [f"converted from {recording.encoding}"] * (
        recording.encoding != "Signed 16 bit PCM"
    )
    if (peak := np.abs(recording.values).max()) > 1:
        _log.warning("%s reaches %g times full scale, and is clipped.", path, peak)
    return [_as_int16(mono).view(Sound)], ", ".join(["sound", *changes])


def _waveforms(mono: np.ndarray, path: Path, port: Port) -> list[np.ndarray]:
    size = math.prod(port.shape)
    is_raw = port.dtype == "int16" and port.scale is None
    is_vector = sum(extent > 1 for extent in port.shape) == 1
    may_be_waveform = is_vector and bool(is_raw or port.scale or "float" in port.dtype)
    if not may_be_waveform or len(mono) % size:
        other = f" If it takes a waveform, give a multiple of {size:,} samples." * may_be_waveform
        raise InputError(
            f"{path} is {len(mono):,} samples of sound, and the input '{port.name}' is "
            f"{port.dtype}{list(port.shape)}.",
            f"Give the --frontend that the model was trained with: {', '.join(PRESETS)}, or a "
            f"table of parameters.{other}",
        )
    return split_samples((_as_int16(mono) if is_raw else mono).reshape(-1, size), port, str(path))


def _as_int16(values: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(values, -1, 1 - 1 / _FULL_SCALE) * _FULL_SCALE).astype(np.int16)
