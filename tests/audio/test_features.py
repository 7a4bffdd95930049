"""What `NAME_push_audio` makes of sound, against the code that models are trained with."""

import zlib

import numpy as np
import pytest
from pymicro_features import MicroFrontend
from tflite_micro.python.tflite_micro import runtime

from kit.checks import public_model
from kit.listening import listener, mirror, sweep
from microdeploy.audio.mel import mel_filters
from microdeploy.audio_parameters import MelFrontend
from microdeploy.validate.audio_features import varied_sound

# Of what TFLite Micro's own preprocessor makes of `sweep` and `clicks`.
CRC = 0x9B8198F9
RAGGED = (1, 0, 159, 7, 2048, 481)
TORCHAUDIO = {
    **{"sample_rate": 16000, "window_samples": 400, "fft_length": 400, "hop_samples": 160},
    **{"spectrum": "power", "mel_filters": "torchaudio", "mel_bins": 23, "log_offset": 1e-6},
    **{"low_hz": 50, "high_hz": 7600},
}
LIBROSA = {
    **{"sample_rate": 16000, "window_samples": 512, "hop_samples": 256, "spectrum": "power"},
    **{"mel_filters": "librosa", "mel_bins": 32, "log": "decibels", "log_floor": 1e-10},
    **{"mfccs": 13, "dct": "orthonormal"},
}
# Of `sweep`: a front end, its frames and features, two frames, and four features of each. They
# are from MLPerf Tiny's training code under TensorFlow 2.22, and from librosa 0.11.
TRAINED = {
    "kws": ("mlperf-kws", (49, 10), [3, 40], 3, [
        [-8.2657, -0.9387, -4.9284, 0.2309], [-12.1193, -1.5315, -0.4258, 0.8314]]),
    "streaming": ("mlperf-streaming-wakeword", (30, 40), [3, 20], 13, [
        [0, 0, 0.0900, 0.2117], [0, 0, 0.6981, 0.2072]]),
    "librosa": (LIBROSA, (61, 13), [3, 40], 4, [
        [-244.2721, 20.8076, -8.7487, -17.4274], [-246.7323, -11.0604, -17.1334, 20.3213]]),
    "htk": (TORCHAUDIO, (98, 23), [3, 40], 7, [
        [2.2562, -6.2560, -5.6314, -4.8151], [-6.8725, -6.7747, -5.3940, -5.1473]]),
}  # fmt: skip


def clicks():
    """-32768 at the crest of a window, where TFLite Micro's two libraries part ways."""
    sound = sweep(8000) // 100
    sound[240::800], sound[200::1600], sound[241::2400] = -32768, 9000, 30000
    return sound


def test_micro_wake_word_equals_pymicro_features():
    sound, theirs = np.concatenate([clicks(), varied_sound(32000, 1)]), MicroFrontend()
    frames = (theirs.process_samples(piece.tobytes()).features for piece in sound.reshape(-1, 160))
    expected = np.array(list(filter(None, frames)))
    library = listener(mirror("m.tflite", (1, 3, 40)), frontend="micro-wake-word", audio_every=30)
    for pieces in (RAGGED, [len(sound)]):
        features = library.hear(sound, pieces)[0].reshape(-1, 40)
        assert len(features) == 246 and np.array_equal(features, expected[:246])


def micro_speech_frames(sound):
    model = mirror("m.tflite", (1, 1960), "int8", 0.1017, -128)
    windows = listener(model, frontend="micro-speech").hear(sound, RAGGED)[0].reshape(-1, 49, 40)
    assert np.array_equal(windows[1:, :-1], windows[:-1, 1:])
    return np.concatenate([windows[0], windows[1:, -1]])


def test_micro_speech_slides_its_window_over_tflite_micros_features():
    assert zlib.crc32(micro_speech_frames(np.concatenate([sweep(), clicks()])).tobytes()) == CRC


def test_micro_speech_equals_the_public_preprocessor():
    path = public_model("unsupported/audio_preprocessor_int8.tflite")
    interpreter, expected = runtime.Interpreter.from_file(str(path)), []
    sound = np.concatenate([sweep(), clicks(), varied_sound(32000, 2)])
    for start in range(0, len(sound) - 479, 320):
        interpreter.set_input(sound[None, start : start + 480], 0)
        interpreter.invoke()
        expected.append(interpreter.get_output(0).copy())
    assert np.array_equal(micro_speech_frames(sound), expected)
    assert zlib.crc32(np.array(expected[:74]).tobytes()) == CRC


def test_a_peak_counts_for_as_long_as_it_is_in_the_window():
    table = TORCHAUDIO | {"normalize": "peak", "log_offset": 0.01}
    library = listener(mirror("m.tflite", (1, 23, 5), "int16", 0.001), frontend=table)
    sound = sweep(3000)
    sound[1200] = 32000
    windows = library.hear(sound, RAGGED)[0]
    assert len(windows) == 13
    for number, window in enumerate(windows):
        part = sound[160 * number :][:1040]
        frames = np.lib.stride_tricks.sliding_window_view(part / part.max(), 400)[::160]
        power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
        expected = np.log(mel_filters(MelFrontend(**table)) @ power.T + 0.01)
        np.testing.assert_allclose(window * 0.001, expected.ravel(), atol=0.001)


@pytest.mark.parametrize("case", TRAINED)
def test_mel_features_are_those_of_training(case):
    frontend, shape, frames, step, expected = TRAINED[case]
    # Those libraries put the features first.
    is_transposed = isinstance(frontend, dict)
    model = mirror("m.tflite", (1, 1, *shape[:: -1 if is_transposed else 1]))
    (features,), _ = listener(model, frontend=frontend).hear(sweep(), RAGGED)
    features = features.reshape(shape, order="F" if is_transposed else "C")
    np.testing.assert_allclose(features[frames, ::step], expected, atol=3e-4)
