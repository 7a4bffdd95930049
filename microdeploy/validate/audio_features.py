"""The features that an outside runtime makes of sound, and sound to try a front end on."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from microdeploy import program
from microdeploy.audio.fitting import fitted_frontend
from microdeploy.audio.graphs import graphs_for
from microdeploy.audio_parameters import MelFrontend, Parameters, parameters_of
from microdeploy.cpus import find_cpu
from microdeploy.device.sound import is_sound, padded
from microdeploy.errors import ToolError
from microdeploy.metadata import Frontend
from microdeploy.options import CompileOptions
from microdeploy.validate.comparison import Difference, Tolerance, compare
from microdeploy.validate.references import RUNTIMES, Job, Referee
from microdeploy.validate.references.child import RefusedError
from microdeploy.validate.samples import Port, Sample

_TFLITE_MICRO, _LITERT = RUNTIMES["tflite"]
# A float32 transform errs like noise of somewhat less than this share of the largest sample. In a
# band that is otherwise empty, the logarithm makes much of that.
_DITHER = 1e-6
_DITHER_MARGIN = 4
_SEGMENTS = 16


@dataclass(frozen=True)
class ExpectedFeatures:
    reference: str
    # For each inference, the model's input.
    inputs: list[np.ndarray]
    # Of a front end in float: each as real numbers, and how far from those a right device may be.
    real: list[tuple[np.ndarray, np.ndarray]] | None = None

    @property
    def tolerance(self) -> str:
        return "bit for bit" if self.real is None else "within float32's rounding"

    def difference(self, number: int, actual: np.ndarray, port: Port) -> Difference:
        expected, exact = self.inputs[number], Tolerance(relative=0, absolute=0)
        if self.real is not None:
            middle, margin = self.real[number]
            low, high = (_stored(middle + sign * margin, port) for sign in (-1, 1))
            expected = np.where((low <= actual) & (actual <= high), actual, expected)
        return compare(actual, expected, exact)


def expected_features(
    referee: Referee, parameters: Parameters, frontend: Frontend, port: Port, sound: np.ndarray
) -> ExpectedFeatures:
    """`sound` is long enough for one inference. Raises `RefusedError`."""
    is_float = isinstance(parameters, MelFrontend)
    own = program.Port(port.name, tuple(port.shape), port.dtype, port.scale, port.zero_point)
    own = replace(own, dtype="float32", scale=None) if is_float else own
    graphs = graphs_for(parameters, own, for_reference=True)
    length = graphs.context_samples + frontend.window_samples
    windows = _windows(np.pad(sound, (graphs.context_samples, 0)), length, frontend.hop_samples)
    name = ""

    def through(graph: bytes, inputs: np.ndarray) -> np.ndarray:
        nonlocal name
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "frontend.tflite")).write_bytes(graph)
            job = Job(path, [[np.ascontiguousarray(item)] for item in inputs], output_count=1)
            answer = referee.ask(_LITERT if is_float else _TFLITE_MICRO, job)
        name = answer.reference
        return np.array([output for (output,) in answer.outputs])

    def histories(windows: np.ndarray) -> np.ndarray:
        rows = through(graphs.frame, windows).reshape(len(windows), -1)
        stacks = _windows(rows, frontend.frames, frontend.frames_per_inference)
        return through(graphs.history, stacks) if graphs.history else stacks

    def as_inputs(stacks: np.ndarray) -> np.ndarray:
        laid_out = stacks.swapaxes(1, 2) if frontend.layout == "features-first" else stacks
        return laid_out.reshape(-1, *port.shape)

    if not is_float:
        inputs = as_inputs(histories(windows)).astype(port.dtype)
        return ExpectedFeatures(name, list(inputs))
    windows = windows[:, None].astype(np.float32)
    noise = np.random.default_rng(0).normal(0, _DITHER, windows.shape)
    dithered = windows + noise * np.abs(windows).max(axis=2, keepdims=True)
    plain, shaken = histories(windows), histories(dithered.astype(np.float32))
    spread = _DITHER_MARGIN * np.abs(shaken - plain).max(axis=2, keepdims=True)
    rounding = Tolerance.relative * np.abs(plain).max(axis=(1, 2), keepdims=True)
    real, margins = as_inputs(plain), as_inputs(np.broadcast_to(spread + rounding, plain.shape))
    return ExpectedFeatures(name, list(_stored(real, port)), list(zip(real, margins, strict=True)))


def as_features(
    samples: list[Sample], inputs: Sequence[program.Port], choice: str | MelFrontend | None
) -> list[Sample]:
    """For calibration: each clip becomes inputs that overlap by seven eighths."""
    if choice is None or not any(map(is_sound, samples)):
        return samples
    options = CompileOptions("", find_cpu("generic"), frontend=choice)
    frontend = fitted_frontend(options, inputs, (), has_state=False)
    frontend = frontend.model_copy(update={"frames_per_inference": -(-frontend.frames // 8)})
    about = parameters_of(choice), frontend, inputs[0]
    found = [sample for sample in samples if not is_sound(sample)]
    with Referee() as referee:
        for (sound,) in filter(is_sound, samples):
            try:
                expected = expected_features(referee, *about, padded(sound, frontend))
            except RefusedError as reason:
                message = f"The reference of {frontend.name} cannot run: {reason}."
                raise ToolError(message, "Calibrate on features, in a .npy file.") from reason
            found += [[features] for features in expected.inputs]
    return found


def _windows(rows: np.ndarray, length: int, step: int) -> np.ndarray:
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(rows, length, 0)[::step], -1, 1)


def _stored(real: np.ndarray, port: Port) -> np.ndarray:
    if port.scale is None:
        return real.astype(port.dtype)
    limits, steps = np.iinfo(port.dtype), np.rint(real / port.scale) + (port.zero_point or 0)
    return np.clip(steps, limits.min, limits.max).astype(port.dtype)


def varied_sound(length: int, seed: int) -> np.ndarray:
    """Stretches of gliding voices, noise and silence, from barely audible to clipped."""
    random, parts = np.random.default_rng(seed), []
    levels = random.permutation([0, *np.geomspace(3, 40_000, _SEGMENTS - 1)])
    for level, times in zip(levels, np.array_split(np.arange(length), _SEGMENTS), strict=True):
        # In radians a sample.
        first, last = random.uniform(0.03, 0.3, 2)
        phase = np.linspace(first, last, len(times)).cumsum()
        voice = np.sin(np.outer(phase, np.arange(1, 11))) @ random.dirichlet(np.ones(10))
        noise = random.normal(0, 10 ** random.uniform(-2.5, 0), len(times))
        parts.append(level * (2 * voice + noise))
    return np.clip(np.rint(np.concatenate(parts)), -32768, 32767).astype(np.int16)
