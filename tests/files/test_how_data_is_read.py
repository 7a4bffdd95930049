"""Each data file gets a line on how it was read, a warning if that is a guess, and a flag."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kit.checks import microdeploy, require_board
from kit.onnx_networks import OnnxGraph
from kit.small_models import dense_model
from microdeploy import Deployment, InputError
from microdeploy.config.file import check_settings
from microdeploy.config.options import Choices
from microdeploy.program import Port
from microdeploy.validate.data_files import open_data, samples_in

FLOATS = Port("x", (1, 3), "float32")
BYTES = Port("x", (1, 2), "int8", scale=0.5, zero_point=1)
ROW = [0.5, 0.25, 0.75]


@pytest.fixture
def read(caplog, monkeypatch):
    """Gives the samples, the line on how they were read, and the warnings."""
    monkeypatch.setattr(logging.getLogger("microdeploy"), "propagate", True)
    caplog.set_level(logging.INFO, "microdeploy")

    def reader(content, port=FLOATS, **options):
        path = Path("x.csv")
        if isinstance(content, str):
            path.write_text(content)
        elif isinstance(content, np.ndarray):
            np.save(path := Path("x.npy"), content)
        else:
            content.save(path := Path("x.bmp"))
        caplog.clear()
        samples = samples_in([open_data(path, Choices(**check_settings(**options)))], [port])
        records = dict.fromkeys(caplog.records)
        (line,) = (r.getMessage() for r in records if r.levelno == logging.INFO)
        warnings = "".join(r.getMessage() for r in records if r.levelno == logging.WARNING)
        return [sample[0].ravel().tolist() for sample in samples], line, warnings

    return reader


@pytest.mark.parametrize("title", ["", "Spectra\n"])
@pytest.mark.parametrize("header", ["400,410,420", "1.5,3.0,4.5", "107,31,264", "2019,2020,2021"])
def test_a_header_of_numbers(read, title, header):
    text = f"{title}{header}\n0.5,0.25,0.75\n"
    samples, line, warning = read(text)
    assert samples[1:] == [ROW] and "2 samples" in line
    assert f"line {1 + bool(title)}, is taken as data" in warning and "--data-header" in warning
    assert read(text, data_header=False) == (samples, line, "")
    samples, line, warning = read(text, data_header=True)
    assert samples == [ROW] and "1 sample; skipped line" in line and not warning


@pytest.mark.parametrize("row", ["1.5g,2.5g,3.5g", "$1,$2,$3", "[1,2,3]", "5 %,6 %,7 %"])
def test_a_first_row_with_units(read, row):
    text = f"{row}\n0.5,0.25,0.75\n"
    samples, line, warning = read(text)
    assert (samples, line) == ([ROW], "x.csv: 1 sample; skipped line 1 as a header.")
    assert "line 1, is taken as a header" in warning
    assert read(text, data_header=True) == (samples, line, "")
    with pytest.raises(InputError, match=r"line 1, column 1: .* is not a number"):
        read(text, data_header=False)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("1,2,3\n4,5,6\n", "2 samples"),
        ("0,0,0\n0.5,0.25,0.75\n", "2 samples"),
        ("0.1,0.2,0.7\n0.5,0.25,0.75\n", "2 samples"),
        ("x1,x2,x3\n400,410,420\n0.5,0.25,0.75\n", "2 samples; skipped line 1 as a header"),
        ("Run 7\n1,2,3\n", "1 sample; skipped line 1 as a title"),
        ("Run 7\n\nx,y,z\n1,2,3\n", "1 sample; skipped lines 1 to 3 as titles or a header"),
        (",0,1,2\n0,1,2,3\n", "1 sample; skipped line 1 as a header and column 1 as an index"),
    ],
)
def test_a_plain_file_gets_no_warning(read, text, said):
    assert read(text)[1:] == (f"x.csv: {said}.", "")


def test_the_header_flag_drops_no_sample(read):
    assert read("x,y,z\n0.5,0.25,0.75\n", data_header=True)[0] == [ROW]
    assert read("t,1,2\n0.5,0.25,0.75\n", data_header=True)[0] == [ROW]
    assert read("0,1,2\n0.5,0.25,0.75\n", data_header=False)[0] == [[0, 1, 2], ROW]
    with pytest.raises(InputError, match=r"line 2, column 3: 'oops' is not a number\.$"):
        read("x,y,z\n1,2,oops\n4,5,6\n", data_header=True)
    with pytest.raises(InputError, match="no row below its header"):
        read("1,2,3\n", data_header=True)
    with pytest.raises(InputError, match="If line 1 is a header, give --data-header"):
        read("0\n0.5\n0.25\n0.75\n")
    assert "looks like a header" in read("0\n0.5\n0.25\n", Port("x", (1,), "float32"))[2]


@pytest.mark.parametrize(
    ("content", "default", "is_ambiguous"),
    [
        ("1,2", "stored", True),
        ("1.0,2", "real", True),
        (np.int64([1, 2]), "stored", True),
        (np.int8([1, 2]), "stored", False),
        (np.float32([1, 2]), "real", False),
    ],
    ids=repr,
)
def test_stored_values_and_real_numbers(read, content, default, is_ambiguous):
    readings = {"stored": ([[1, 2]], "stored int8 values"), "real": ([[3, 5]], "quantised to int8")}
    for kind in (None, *readings):
        samples, line, warning = read(content, BYTES, data_values=kind)
        expected, phrase = readings[kind or default]
        assert samples == expected and phrase in line
        assert ("--data-values" in warning) == (is_ambiguous and kind is None)


def test_values_that_can_mean_only_one_thing(read):
    assert read("100,-128", BYTES)[::2] == ([[100, -128]], "")
    assert read("0.5,2", BYTES)[::2] == ([[2, 5]], "")
    with pytest.raises(InputError, match="takes whole numbers"):
        read("0.5,2", BYTES, data_values="stored")


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "pixels", "expected", "is_guess"),
    [
        ("float32", None, None, None, [0, 0.2, 1], True),
        ("float32", None, None, "0..1", [0, 0.2, 1], False),
        ("float32", None, None, "-1..1", [-1, -0.6, 1], False),
        ("float32", None, None, (0, 255), [0, 51, 255], False),
        ("uint8", None, None, None, [0, 51, 255], False),
        ("int8", 1 / 255, -128, None, [-128, -77, 127], False),
        ("int8", 2 / 255, -1, None, [-128, -77, 127], False),
        ("int8", 0.02, -14, None, [-128, -77, 127], True),
        ("int8", 0.02, -14, "Full", [-128, -77, 127], False),
        ("int8", 0.02, -14, "0..1", [-14, -4, 36], False),
        ("int8", 0.02, -14, "stored", [0, 51, -1], False),
        ("int16", 1 / 32767, 0, None, [-32768, -19661, 32767], True),
    ],
)
def test_the_scaling_of_a_picture(read, dtype, scale, zero_point, pixels, expected, is_guess):
    picture = Image.fromarray(np.uint8([[0, 51, 255]]))
    port = Port("x", (1, 1, 3, 1), dtype, scale, zero_point)
    (sample,), line, warning = read(picture, port, data_pixels=pixels)
    assert sample == pytest.approx(expected)
    assert ("pixels 0 to 255 as" in line) == (pixels != "stored")
    assert ("--data-pixels" in warning) == is_guess


def test_signed_bytes_are_resized_as_signed_and_imagenet_has_its_channels(read):
    across_zero = Image.fromarray(np.int8([[-2, 4]]).view(np.uint8))
    assert read(across_zero, Port("x", (1, 1, 1, 1), "int8"), data_pixels="stored")[0] == [[1]]
    red = Image.new("RGB", (2, 1), "red")
    (sample,), *_ = read(red, Port("x", (1, 3, 1, 2), "float32"), data_pixels="imagenet")
    assert sample[::2] == pytest.approx([2.2489, -2.0357, -1.8044], abs=1e-4)


def test_a_picture_that_looks_like_signed_bytes(read):
    port, ramp = (
        Port("x", (1, 8, 32, 1), "int8", 1 / 255, -128),
        np.tile(np.arange(0, 256, 8), (8, 1)),
    )
    signed = Image.fromarray(np.int8(ramp - 128).view(np.uint8))
    assert "--data-pixels stored" in read(signed, port)[2]
    assert read(signed, port, data_pixels="stored")[::2] == ([(ramp - 128).ravel().tolist()], "")
    for plain in (ramp, (ramp > 99) * 255):
        assert not read(Image.fromarray(np.uint8(plain)), port)[2]


@pytest.mark.parametrize("value", ["0-1", "1..1", "0...1", "0..nan", "signed"])
def test_a_bad_range_of_pixels(value):
    assert "such as 0..1" in microdeploy("run", "--data-pixels", value, status=2).stderr


def test_the_commands_the_file_and_python_take_the_options():
    require_board("host")
    model = dense_model(Path("net.tflite"), inputs=3)
    Path("x.csv").write_text("10,20,30\n0,1,0\n")
    expected = Deployment(model).run(np.float32([0, 1, 0])).samples[0][0].tolist()
    line = "x.csv: 1 sample; skipped line 1 as a header; real numbers, quantised to int8.\n"
    flags = ["--data-header", "--data-values", "real"]
    result = microdeploy("run", model, "--input", "x.csv", *flags, "--json")
    assert result.json["samples"] == [[expected]] and result.stderr.count(line) == 1
    by_keywords = Deployment(model, data_header=True).run("x.csv", data_values="real")
    assert [sample[0].tolist() for sample in by_keywords.samples] == [expected]
    Path("microdeploy.toml").write_text('data_header = true\ndata_values = "Real"')
    assert microdeploy("profile", model, "--data", "x.csv").stderr.count(line) == 1
    unheaded = microdeploy("run", model, "--input", "x.csv", "--no-data-header", "--json")
    assert len(unheaded.json["samples"]) == 2


def test_calibration_data_take_the_options():
    graph = OnnxGraph()
    graph.save("net.onnx", graph.dense(graph.input(1, 3), 2, 3))
    Path("x.csv").write_text("400,410,420\n0.5,0.25,0.75\n0.1,0.9,0.3\n")
    said = microdeploy("compile", "net.onnx", "--quantize", "x.csv").stderr
    assert "looks like a header" in said and "on 3 calibration samples" in said
    said = microdeploy("compile", "net.onnx", "--quantize", "x.csv", "--data-header").stderr
    assert "x.csv: 2 samples" in said and "on 2 calibration samples" in said
