"""`run`, `validate`, `evaluate` and `report` on sound, over serial."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from pymicro_features import MicroFrontend

from kit.checks import microdeploy, require_board
from kit.listening import mirror, sweep
from kit.small_models import running_sum
from microdeploy import Deployment, InputError
from microdeploy.device.sound import Sound
from microdeploy.program import Port
from microdeploy.validate.audio_features import as_features

# The model is its features: the louder of a low band and a high one.
CONFIG = """
[models.pitch]
path = "m.tflite"
class_names = "names.txt"
audio_every = 100
audio_threshold = 3

[models.pitch.frontend]
sample_rate = 8000
window_samples = 200
fft_length = 200
hop_samples = 80
spectrum = "power"
mel_filters = "torchaudio"
mel_bins = 2
log_offset = 1e-6
"""


@pytest.fixture(autouse=True)
def _host():
    require_board("host")


def beep(path, hertz, rate=8000):
    """From 0.3 to 0.5 seconds."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    times = np.arange(int(0.8 * rate)) / rate
    soundfile.write(path, np.sin(2 * np.pi * hertz * times) * (abs(times - 0.4) < 0.1) / 2, rate)


def test_clips_in_folders_through_a_table_of_parameters():
    mirror("m.tflite", (1, 2), "int8", 0.125, 0)
    Path("microdeploy.toml").write_text(CONFIG)
    Path("names.txt").write_text("low\nhigh\n")
    beep("clips/low/a.wav", 400)
    beep("clips/high/b.wav", 2500, 44100)
    beep("clips/high/mislabelled.wav", 500)

    done = microdeploy("run", "--input", "clips/high/b.wav", "--output", "o.npz", "--json").json
    (clip,) = done["clips"]
    assert clip["detections"] == [{"seconds": 0.325, "class_index": 1, "class_name": "high"}]
    assert len(done["samples"]) == len(clip["times"]) == len(np.load("o.npz")["t1"]) == 8
    assert "detected low at 0.33 s" in microdeploy("run", "--input", "clips/low").stdout

    scored = microdeploy("evaluate", "--data", "clips", "--json").json
    assert scored["models"][0]["accuracy"] == pytest.approx(2 / 3)
    checked = microdeploy("validate", "--data", "clips", "--json").json
    assert checked["accuracy"] == pytest.approx({"device": 2 / 3, "reference": 2 / 3})
    assert "LiteRT" in checked["notes"][0] and "in 24 of 24 inferences" in checked["notes"][0]
    text = " ".join(microdeploy("report", "--board", "host", "--clock", "1MHz").stdout.split())
    assert "The model runs every 100 ms" in text and "give --audio-every" in text

    # Frames that lag by a sample.
    source = Path("build/pitch/host-baremetal/model/src/pitch.c")
    source.write_text(source.read_text().replace("samples = 120;", "samples = 119;"))
    assert ", features: " in microdeploy("validate", status=1).stdout


def test_a_model_with_state_in_pools():
    model = running_sum(Path("sum.tflite"), 80)
    options = {"frontend": "micro-wake-word", "pools": {"fast": {}}, "out": "out"}
    deployment, sound = Deployment(model, board="host", **options), sweep(2000)
    result = deployment.validate()
    assert result and "TFLite Micro" in result.notes[0] and "bit for bit" in result.notes[0]

    whole = deployment.run(sound, sound, dump_tensors="inside.npz")
    assert np.array_equal(whole.samples[:5], whole.samples[5:]) and whole.clips[1].file is None
    with deployment.open_session() as session:
        heard = [x for piece in np.split(sound, [1, 700, 700]) for x in session.push_audio(piece)]
        with pytest.raises(InputError, match="int16"):
            session.push_audio(sound / 32768)
    assert np.array_equal([x.outputs for x in heard], whole.samples[:5])
    assert tuple(x.seconds for x in heard) == whole.clips[0].times == (0.04, 0.06, 0.08, 0.1, 0.12)

    np.save("row.npy", sound)
    flags = ["--frontend", "micro-wake-word", "--pool", "fast", "-o", "out", "--input", "row.npy"]
    assert "row.npy: 0.12 s, 5 inferences" in microdeploy("run", model, *flags).stdout

    metadata = json.loads(Path("out/model/metadata.json").read_text())
    runs = {function["name"]: function["runs"] for function in metadata["functions"]}
    assert {runs[name] for name in metadata["frontend"]["functions"]} == {2}
    assert set(np.load("inside.npz")) == set(runs)
    assert {function.name: function.calls for function in deployment.profile().functions} == runs


def test_clips_become_features_for_calibration():
    sound, theirs = sweep(4000), MicroFrontend()
    frames = (theirs.process_samples(piece.tobytes()).features for piece in sound.reshape(-1, 160))
    expected = np.array(list(filter(None, frames))).T
    port = Port("features", (1, 40, 16), "float32")
    samples = as_features([[sound.view(Sound)]], [port], "micro-wake-word")
    assert np.array_equal(samples, [[[expected[:, at : at + 16]]] for at in (0, 2, 4, 6)])
