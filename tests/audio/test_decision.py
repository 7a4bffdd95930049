"""Smoothing, the threshold and the quiet time, on scores that are the bands of a sound."""

from fractions import Fraction

import numpy as np
import pytest

from kit.listening import listener, mirror
from microdeploy.validate.audio_features import varied_sound

# A frame every 5 ms.
BANDS = {
    **{"sample_rate": 8000, "window_samples": 64, "hop_samples": 40, "spectrum": "power"},
    **{"mel_filters": "tensorflow", "mel_bins": 4, "log_offset": 1e-6},
}


def decisions(scores, threshold, smoothed, quiet, ignored):
    found, last = [], -quiet
    for now in range(len(scores)):
        means = scores[max(now + 1 - smoothed, 0) : now + 1].sum(axis=0) / smoothed
        best = max(set(range(len(means))) - ignored, key=lambda index: (means[index], -index))
        is_due = means[best] > threshold and now - last >= quiet
        found.append(best if is_due else -1)
        last = now if is_due else last
    return found


@pytest.mark.parametrize(
    ("port", "smoothing", "quiet"), [(("int8", 0.25, 20), 40, 70), (("float32",), 0, 0)]
)
def test_detections_follow_the_rule(port, smoothing, quiet):
    timing = {"audio_every": 10, "audio_smoothing": smoothing, "audio_quiet": quiet}
    model, sound = mirror("m.tflite", (1, 4), *port), varied_sound(40000, 3)
    library = listener(model, frontend=BANDS, audio_threshold=-3.5, audio_ignore=[1], **timing)
    stored, detected = library.hear(sound, (33, 1000))
    scale, zero_point = port[1:] or (1, 0)
    scores = np.vectorize(Fraction)((stored.astype(float) - zero_point) * scale)
    expected = decisions(scores, -3.5, smoothing // 10 or 1, quiet // 10, {1})
    assert len(detected) == (40000 - 64) // 80 + 1
    assert detected.tolist() == expected and set(expected) == {-1, 0, 2, 3}


def test_a_listener_that_calls_init_starts_a_new_stream():
    library = listener(mirror("m.tflite", (1, 3, 4)), frontend=BANDS, separate_io=True)
    sound, first = varied_sound(1440, 4), 64 + 2 * 40
    afresh = [library.hear(part)[0][0] for part in sound.reshape(-1, first)]
    assert np.array_equal(library.hear(sound, [1000], resets=True)[0], afresh)


def test_a_lone_score_detects_the_class_that_has_its_name():
    options = {"class_names": ["other", "wake"], "audio_ignore": ["other"], "audio_quiet": 0}
    model, band = mirror("m.tflite", (1, 1)), BANDS | {"mel_bins": 1}
    library = listener(model, frontend=band, audio_threshold=-3.5, **options)
    scores, detected = library.hear(varied_sound(8000, 3))
    assert detected.tolist() == np.where(scores[:, 0] > -3.5, 1, -1).tolist()
    assert library.metadata["outputs"][0]["class_names"][detected.max()] == "wake"
