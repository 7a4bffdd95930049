"""A camera's lines become the input that Pillow makes of the same frame."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kit.checks import ROOT, compiled, microdeploy, require_board
from kit.native import loaded
from kit.onnx_networks import OnnxGraph

ROWS, COLUMNS = 4, 5
# Pillow's names for the formats that it can read.
RAW_MODES = {"rgb565le": "BGR;16", "rgb888": "RGB", "bgr888": "BGR", "grey": "L"}


def shows_its_input(channels, dtype="uint8"):
    g = OnnxGraph()
    return g.save(Path("shown.onnx"), g.Identity(g.input(1, ROWS, COLUMNS, channels, dtype=dtype)))


def decoded(frame, name, size):
    if name in ("yuyv", "uyvy"):
        pairs = frame.reshape(-1, 4)[
            :, [0, 1, 3, 2, 1, 3] if name == "yuyv" else [1, 0, 2, 3, 0, 2]
        ]
        return Image.frombytes("YCbCr", size, pairs.tobytes())
    if name == "rgb565be":
        frame, name = frame.reshape(-1, 2)[:, ::-1], "rgb565le"
    return Image.frombytes(
        "L" if name == "grey" else "RGB", size, frame.tobytes(), "raw", RAW_MODES[name]
    )


def seen(metadata, library, model, frame):
    """The model's input, from lines in threes and among wrong calls."""
    height = len(frame)
    assert library.model_push_lines(model, frame.tobytes(), 1) == -1
    assert library.model_begin(model) == 0
    for first in range(0, height, 3):
        lines = frame[first : first + 3]
        for pointer, count in (
            (None, 1),
            (frame.tobytes(), -1),
            (frame.tobytes(), height - first + 1),
        ):
            assert library.model_push_lines(model, pointer, count) == -1
        assert library.model_push_lines(model, lines.tobytes(), len(lines)) == 0
        assert library.model_push_rows(model, frame.tobytes(), 1) == -1
    assert library.model_run(model) == 0
    port = metadata["outputs"][0]
    data = ctypes.string_at(library.model_output(model, 0), port["bytes"])
    return np.frombuffer(data, port["dtype"]).reshape(ROWS, COLUMNS, -1)


@pytest.mark.parametrize(
    ("name", "channels", "size", "flags", "corner", "factor"),
    [
        ("rgb565le", 3, (5, 4), [], (0, 0), 1),
        ("rgb565be", 1, (24, 13), [], (4, 0), 3),
        ("yuyv", 3, (16, 12), ["--camera-crop", "3,1,10,8"], (3, 1), 2),
        ("uyvy", 3, (8, 6), ["--stepwise"], (1, 1), 1),
        ("uyvy", 1, (22, 20), ["--camera-downscale", 2], (6, 6), 2),
        ("grey", 3, (80, 64), [], (0, 0), 16),
        ("bgr888", 3, (11, 8), [], (0, 0), 2),
    ],
)
def test_formats_crops_and_downscales(name, channels, size, flags, corner, factor):
    flags = ["--camera", name, "--camera-size", "{}x{}".format(*size), *flags]
    metadata = compiled(shows_its_input(channels), "--name", "model", *flags)
    line_bytes, (library, model) = (
        metadata["stream"]["camera"]["line_bytes"],
        loaded(Path("library")),
    )
    noise = np.random.default_rng(0).integers(0, 256, (size[1], line_bytes), np.uint8)
    box = (*corner, corner[0] + COLUMNS * factor, corner[1] + ROWS * factor)
    for frame in (noise, noise | 255, noise & 0):
        picture = decoded(frame, name, size).crop(box).reduce(factor)
        wanted = np.asarray(picture.convert("RGB" if channels == 3 else "L"), int)
        error = seen(metadata, library, model, frame) - wanted.reshape(ROWS, COLUMNS, -1)
        # Pillow rounds down where it widens five bits, and where it turns YUV into RGB.
        assert abs(error).max() <= (2 if "y" in name[:2] and channels == 3 else 1)
        assert abs(error.mean()) <= 1
    assert library.model_begin(model) == library.model_push_rows(model, noise.tobytes(), 1) == 0
    assert library.model_push_lines(model, noise.tobytes(), 1) == -1


def test_pixels_are_scaled_as_the_model_was_trained():
    flags = ("--name", "model", "--camera", "RGB888", "--data-pixels", "imagenet")
    metadata = compiled(shows_its_input(3, "float32"), *flags)
    frame = np.random.default_rng(0).integers(0, 256, (ROWS, COLUMNS * 3), np.uint8)
    wanted = (frame.reshape(ROWS, COLUMNS, 3) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    assert seen(metadata, *loaded(Path("library")), frame) == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize(
    ("channels", "flags", "cause"),
    [
        (3, "--camera nv12", "is not one of rgb565le"),
        (3, "--camera-size 320x240", "need --camera"),
        (3, "--camera grey --camera-size 320", "not like 320x240"),
        (3, "--camera grey --camera-size 4x4", "does not hold 5x4"),
        (3, "--camera grey --camera-size 20x20 --camera-crop 0,0,11,8", "must be 10x8"),
        (3, "--camera grey --camera-size 20x20 --camera-crop 11,0,10,8", "does not hold 10x8"),
        (3, "--camera grey --camera-downscale 17", "more than the 16"),
        (3, "--camera yuv422", "pixels in pairs"),
        (2, "--camera grey", "needs a picture"),
    ],
)
def test_a_camera_that_does_not_fit_is_refused(channels, flags, cause):
    assert (
        cause in microdeploy("compile", shows_its_input(channels), *flags.split(), status=2).stderr
    )


def test_the_example_reads_digits_under_qemu(monkeypatch):
    require_board("mps2_an386")
    for folder in ("camera", "cmake", "digits"):
        shutil.copytree(ROOT / "examples" / folder, folder, ignore=shutil.ignore_patterns("build"))
    monkeypatch.chdir("camera")
    script, printed = re.findall(r"^```\w*\n(.*?)^```", Path("README.md").read_text(), re.M | re.S)
    first, rest = script.split("\n", 1)
    microdeploy(*first.split()[1:])
    streams = {"stdin": subprocess.DEVNULL, "text": True, "timeout": 120}
    assert subprocess.check_output(["sh", "-ec", rest], **streams) == printed
