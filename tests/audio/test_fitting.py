"""Which front ends suit which models, and what is said of those that do not."""

from pathlib import Path

import pytest

from kit.checks import microdeploy
from kit.listening import mirror
from microdeploy import Deployment, InputError
from microdeploy.audio.fitting import fitted_frontend, with_ignored_classes
from microdeploy.cpus import find_cpu
from microdeploy.options import CompileOptions
from microdeploy.program import Port

SCORES = Port("scores", (1, 3), "int8", 1 / 256, -128, class_names=("hush", "on", "off"))
TABLE = {
    **{"sample_rate": 8000, "window_samples": 256, "hop_samples": 128, "spectrum": "power"},
    **{"mel_filters": "librosa", "mel_bins": 20, "log_offset": 1e-6},
}


def fitted(shape, frontend="micro-speech", port=("float32",), state=False, **options):
    options = CompileOptions("model", find_cpu("generic"), frontend=frontend, **options)
    found = fitted_frontend(options, [Port("x", shape, *port)], [SCORES], state)
    return with_ignored_classes(found, options.audio_ignore, [SCORES])


@pytest.mark.parametrize(
    ("shape", "frames", "layout"),
    [
        ((1, 1960), 49, "frames-first"),
        ((1, 30, 1, 40), 30, "frames-first"),
        ((1, 1, 40, 98), 98, "features-first"),
        ((40,), 1, "frames-first"),
    ],
)
def test_the_input_gives_the_frames(shape, frames, layout):
    found = fitted(shape)
    assert (found.frames, found.layout, found.frames_per_inference) == (frames, layout, 1)
    assert fitted(shape, state=True).frames_per_inference == frames


def test_times_become_inferences():
    timing = {"audio_every": 60, "audio_smoothing": 300, "audio_quiet": 130}
    found = fitted((1, 1960), audio_threshold=0.5, audio_ignore=("off", "0"), **timing)
    assert (found.stride_samples, found.first_samples) == (960, 15840)
    assert (found.decision.smoothing_inferences, found.decision.quiet_inferences) == (5, 2)
    assert found.ignored_classes == [0, 2]


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 49, 10, 1), {}, r"gives \[frames, 40\].*\[1, 49, 10, 1\]"),
        ((1, 1960), {"frontend": "mlperf-kws"}, r"gives \[49, 10\].*\[1, 1960\]"),
        ((1, 8, 40, 3), {}, r"\[1, 8, 40, 3\]"),
        ((1, 490), {"frontend": "mlperf-kws", "port": ("int8",)}, "int8 without a scale"),
        ((1, 40), {"port": ("int32",)}, "is int32"),
        ((1, 40), {"audio_every": 35}, "20 ms apart.\nThe nearest is 40"),
        ((1, 40), {"audio_threshold": 97}, "outside the range.*0 to 0.9961"),
        ((1, 40), {"audio_ignore": ("of",)}, "Did you mean 'off'"),
        ((1, 40), {"audio_ignore": ("0", "1", "2")}, "leaves no class"),
    ],
)
def test_a_misfit_is_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        fitted(shape, **options)


def test_a_likely_misfit_is_warned_of(caplog):
    fitted((1, 30, 40), port=("int8", 0.0037, -128))
    fitted((1, 3, 40), state=True, audio_every=80)
    options = CompileOptions("m", find_cpu("generic"), frontend="micro-speech", audio_threshold=0.5)
    ports = [Port(name, (1, 40), "float32") for name in ("x", "embedding")]
    fitted_frontend(options, ports[:1], [ports[1], SCORES], has_state=False)
    assert "The decision reads the output 'embedding'" in caplog.text
    assert "gives 0 to 26, and the input 'x' takes 0 to 0.94" in caplog.text
    assert "misses frames. A streaming model needs 60" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--frontend microspeech", "Did you mean 'micro-speech'"),
        ("--frontend micro-speech --stream-input", "--frontend and --stream-input"),
        ("--frontend Micro_Speech --stepwise", "cannot go with --stepwise"),
        ("--audio-every 20", "--audio-every needs a --frontend"),
        ("--frontend micro-speech --audio-quiet 0", "needs an --audio-threshold"),
    ],
)
def test_flags_that_do_not_go_together(flags, message):
    model = mirror("m.tflite", (1, 40))
    assert message in microdeploy("compile", model, *flags.split(), status=2).stderr
    assert not Path("build").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_mels": 3}, "unknown key 'n_mels'"),
        ({"hop_samples": 300}, "hop_samples is more than window_samples"),
        ({"high_hz": 7600}, "above half the sample_rate"),
        ({"log_offset": 0}, "silence has no logarithm"),
        ({"mfccs": 13}, "give mfccs and dct together"),
        ({"offset": [1, 2]}, "a list of 20"),
        ({"window": "hanning"}, "frontend.window.*Did you mean"),
    ],
)
def test_a_bad_table_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        Deployment("m.tflite", frontend=TABLE | change)
