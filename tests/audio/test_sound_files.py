"""Sound as recorders and editors save it."""

import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile

from microdeploy.config.options import Choices
from microdeploy.errors import InputError
from microdeploy.program import Port
from microdeploy.validate.data_files import open_data, samples_in

FEATURES = Port("features", (1, 49, 40), "float32")


def tone(rate, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def read(path, frontend="micro-speech", port=FEATURES):
    return [x for (x,) in samples_in([open_data(Path(path), Choices(frontend=frontend))], [port])]


def test_sixteen_bits_stay_as_they_are():
    samples = np.array([-32768, -1, 0, 1, 32767], np.int16)
    with wave.open("A.WAV", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    assert np.array_equal(read("A.WAV")[0], samples)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "encoding", "steps", "said"),
    [
        ("a.wav", 44100, 2, "PCM_24", 2, "the mean of 2 channels, resampled from 44,100"),
        ("a.wav", 8000, 1, "PCM_16", 2, "resampled from 8,000 to 16,000 Hz"),
        ("a.wav", 16000, 1, "FLOAT", 1, "converted from 32 bit float"),
        ("a.wav", 16000, 1, "PCM_U8", 257, "converted from Unsigned 8 bit"),
        ("a.flac", 48000, 6, "PCM_16", 2, "the mean of 6 channels"),
    ],
)
def test_other_forms_are_converted(name, rate, channels, encoding, steps, said, caplog):
    caplog.set_level("INFO")
    # What lies above the new Nyquist rate must not fold down.
    values = tone(rate) + (rate > 24000) * tone(rate, 11000) / 2
    soundfile.write(name, np.tile(values[:, None], channels), rate, encoding)
    (sound,) = read(name)
    assert sound.dtype == np.int16 and said in caplog.text
    np.testing.assert_allclose(sound[300:-300], tone(16000)[300:-300] * 32768, atol=steps)


def test_what_is_lost_is_said(caplog):
    soundfile.write("loud.wav", 4 * tone(16000), 16000, "FLOAT")
    soundfile.write("opposed.wav", np.outer(tone(16000), [1, -1]), 16000)
    Path("cut.wav").write_bytes(Path("opposed.wav").read_bytes()[:16044])
    assert read("loud.wav")[0].max() == 32767 and len(read("cut.wav")[0]) == 4000
    for words in ("2 times full scale", "cancel each other", "cut off: it has 25%"):
        assert words in caplog.text


def test_what_is_no_sound_is_refused():
    Path("text.wav").write_text("hello")
    soundfile.write("empty.wav", [], 16000)
    soundfile.write("nan.wav", [0, np.nan], 16000, "FLOAT")
    for name, message in {"text": "as sound", "empty": "no samples", "nan": "NaN"}.items():
        with pytest.raises(InputError, match=message):
            read(f"{name}.wav")


def test_without_a_frontend_only_a_waveform_model_takes_sound():
    soundfile.write("a.wav", tone(16000), 16000)
    halves = read("a.wav", None, Port("wave", (1, 8000, 1), "float32"))
    np.testing.assert_allclose(np.ravel(halves), tone(16000), atol=1e-4)
    with pytest.raises(InputError, match="a multiple of 480 samples"):
        read("a.wav", None, Port("wave", (1, 480), "int16"))
    with pytest.raises(InputError, match="Give the --frontend"):
        read("a.wav", None)
