"""Fits a front end, and the decision, to a model's input and outputs."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from microdeploy.audio_parameters import MelFrontend, Parameters, parameters_of
from microdeploy.errors import InputError, suggestion
from microdeploy.metadata import Decision, Frontend
from microdeploy.options import CompileOptions
from microdeploy.program import Port

_log = logging.getLogger(__name__)

_QUANTIZED = ("int8", "uint8", "int16")
_QUIET_MS = 1000
# The fixed-point features of real sound lie below this.
_LARGEST_FEATURE = 26.0
# A sum of this many int16 scores fits an int32.
_MOST_SMOOTHED = 2**15


def check_audio_options(options: CompileOptions) -> None:
    """What is wrong whatever the model."""
    given = [
        k for k, value in vars(options).items() if k.startswith("audio_") and value is not None
    ]
    flags = [f"--{key.replace('_', '-')}" for key in given]
    if options.frontend is None and flags:
        raise InputError(f"{flags[0]} needs a --frontend.")
    if options.frontend is not None and options.stream_input:
        other = "--camera" if options.camera else "--stream-input"
        raise InputError(f"--frontend and {other} would both fill the input.", "Give one of them.")
    if options.frontend is not None and options.stepwise:
        raise InputError(
            "--frontend cannot go with --stepwise: NAME_push_audio runs whole inferences.",
            "For other work meanwhile, define NAME_BETWEEN_LAYERS.",
        )
    for flag in ("--audio-smoothing", "--audio-quiet"):
        if flag in flags and options.audio_threshold is None:
            raise InputError(f"{flag} is part of the decision, which needs an --audio-threshold.")


def fitted_frontend(
    options: CompileOptions, inputs: Sequence[Port], outputs: Sequence[Port], has_state: bool
) -> Frontend:
    assert options.frontend is not None
    parameters = parameters_of(options.frontend)
    table = parameters.model_dump(mode="json") if isinstance(parameters, MelFrontend) else {}
    name = "mfcc" if table.get("mfccs") else "log-mel"
    name = options.frontend if isinstance(options.frontend, str) else name
    if len(inputs) != 1:
        raise InputError(
            f"A front end feeds one input, and the model has {len(inputs)}.",
            "Export a streaming model with its state in variables.",
        )
    frames, is_transposed = _arrangement(name, parameters, inputs[0])
    _check_type(name, parameters, inputs[0])
    hop_ms = 1000 * parameters.hop_samples / parameters.sample_rate
    stride = _frames_per_inference(options.audio_every, hop_ms, frames, has_state)
    scores = next((at for at, port in enumerate(outputs) if _is_real(port) and port.bytes), None)
    if scores is None and (options.audio_threshold is not None or options.audio_ignore):
        raise InputError(
            "The decision needs scores, and no output is float32 or a quantised integer."
        )
    port = None if scores is None else outputs[scores]
    if port and options.audio_threshold is not None and sum(map(_is_real, outputs)) > 1:
        _log.warning(
            f"The decision reads the output '{port.name}'. If another holds the scores, put that "
            "first with --outputs."
        )
    return Frontend(
        name=name,
        parameters=table,
        sample_rate=parameters.sample_rate,
        window_samples=parameters.window_samples,
        hop_samples=parameters.hop_samples,
        features=parameters.features,
        frames=frames,
        layout="features-first" if is_transposed else "frames-first",
        frames_per_inference=stride,
        scores_output=scores,
        ignored_classes=[],
        decision=_decision(options, port, stride * hop_ms) if port else None,
    )


def _arrangement(name: str, parameters: Parameters, port: Port) -> tuple[int, bool]:
    """How many frames the input holds, and whether its features come first."""
    features, stated = parameters.features, parameters.layout
    extents, size = [extent for extent in port.shape if extent != 1], math.prod(port.shape)
    frames = parameters.frames or size // features
    if size and size == frames * features:
        if len(extents) < 2:
            return frames, stated == "features-first" and 1 not in (frames, features)
        if extents == [frames, features] and stated != "features-first":
            if frames == features and not stated:
                _log.warning("'%s' is square, and its frames are taken to come first.", port.name)
            return frames, False
        if extents == [features, frames] and stated != "frames-first":
            return frames, True
    given = [str(parameters.frames or "frames"), str(features)]
    shape = ", ".join(given[::-1] if stated == "features-first" else given)
    raise InputError(
        f"The front end {name} gives [{shape}], and the input '{port.name}' has the shape "
        f"{list(port.shape)}.",
        "Give the front end that the model was trained with: a name, or a table of its parameters.",
    )


def _is_real(port: Port) -> bool:
    return port.dtype == "float32" or (port.dtype in _QUANTIZED and port.scale is not None)


def _range(port: Port) -> tuple[float, float]:
    if port.scale is None:
        return -math.inf, math.inf
    limits, zero_point = np.iinfo(port.dtype), port.zero_point or 0
    return (limits.min - zero_point) * port.scale, (limits.max - zero_point) * port.scale


def _check_type(name: str, parameters: Parameters, port: Port) -> None:
    is_micro = not isinstance(parameters, MelFrontend)
    if not (_is_real(port) or (is_micro and port.dtype == "int8")):
        raise InputError(
            f"The front end {name} gives real numbers, and the input '{port.name}' is "
            f"{port.dtype}{' without a scale' * (port.dtype in _QUANTIZED)}.",
            "It feeds float32, or int8, uint8 or int16 with a scale.",
        )
    span = parameters.clip if isinstance(parameters, MelFrontend) else (0, _LARGEST_FEATURE)
    low, high = _range(port)
    # Calibration leaves an input about as wide as the features that it saw.
    if span and port.scale and not 1 / 4 < (high - low) / (span[1] - span[0]) < 4:
        _log.warning(
            f"The front end {name} gives {span[0]:g} to {span[1]:g}, and the input '{port.name}' "
            f"takes {low:.3g} to {high:.3g}. Was the model trained with another?"
        )


def _frames_per_inference(every_ms: float | None, hop_ms: float, frames: int, state: bool) -> int:
    if every_ms is None:
        return frames if state else 1
    count = max(round(every_ms / hop_ms), 1)
    if not math.isclose(every_ms, count * hop_ms, rel_tol=1e-3):
        raise InputError(
            f"--audio-every {every_ms:g} is no whole number of frames, which are {hop_ms:g} ms "
            "apart.",
            f"The nearest is {count * hop_ms:g}.",
        )
    if state and count != frames:
        _log.warning(
            f"The model has state, and with --audio-every {every_ms:g} it "
            f"{'misses frames' if count > frames else 'sees frames more than once'}. "
            f"A streaming model needs {frames * hop_ms:g}."
        )
    return count


def with_ignored_classes(
    frontend: Frontend, words: Sequence[str] | None, outputs: Sequence[Port]
) -> Frontend:
    """Apart from the rest, since the outputs get their classes' names only after planning."""
    if not words or frontend.scores_output is None:
        return frontend
    port = outputs[frontend.scores_output]
    count, names = _class_count(port.shape), score_names(port.shape, port.class_names)
    numbers = {str(n): n for n in range(count)} | {name: n for n, name in enumerate(names)}
    for word in words:
        if word not in numbers:
            known = f", named {', '.join(names)}." if names else ". Names need --class-names."
            raise InputError(
                f"--audio-ignore: the output '{port.name}' has no class '{word}'.",
                f"{suggestion(word, names)}It has the classes 0 to {count - 1}{known}",
            )
    ignored = sorted({numbers[word] for word in words})
    is_lone = math.prod(port.shape) == 1
    if len(ignored) == count or (is_lone and 1 in ignored):
        raise InputError(f"--audio-ignore leaves no class of the output '{port.name}'.")
    return frontend if is_lone else frontend.model_copy(update={"ignored_classes": ignored})


def _class_count(shape: Sequence[int]) -> int:
    """A lone score is that of class 1, and class 0 is its absence."""
    return max(math.prod(shape), 2)


def score_names(shape: Sequence[int], class_names: Sequence[str]) -> Sequence[str]:
    """By the numbers that the decision gives. None at all for several sets of scores."""
    return class_names if len(class_names) == _class_count(shape) else ()


def _decision(options: CompileOptions, port: Port, every_ms: float) -> Decision | None:
    if (threshold := options.audio_threshold) is None:
        return None
    low, high = _range(port)
    if not max(low, -1e30) <= threshold < min(high, 1e30):
        raise InputError(
            f"--audio-threshold {threshold:g} is outside the range of the output '{port.name}', "
            f"which is {low:.4g} to {high:.4g}."
        )
    smoothed = max(round((options.audio_smoothing or 0) / every_ms), 1)
    if smoothed >= _MOST_SMOOTHED:
        raise InputError(f"--audio-smoothing covers {smoothed:,} inferences, which is too many.")
    quiet_ms = _QUIET_MS if options.audio_quiet is None else options.audio_quiet
    return Decision(
        threshold=threshold,
        smoothing_inferences=smoothed,
        quiet_inferences=max(math.ceil(round(quiet_ms / every_ms, 6)) - 1, 0),
    )
