"""A bad file is refused before a compile, and data that do not fit before a build."""

from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy, require_board
from kit.onnx_networks import OnnxGraph
from kit.small_models import dense_model
from microdeploy import Deployment, InputError


@pytest.fixture(autouse=True)
def _files(_in_empty_folder):
    dense_model(Path("net.tflite"), inputs=3)
    graph = OnnxGraph()
    graph.save("net.onnx", graph.dense(graph.input(1, 3), 2, 3))
    np.save("good.npy", np.zeros(3, np.int8))
    Path("cut.npy").write_bytes(Path("good.npy").read_bytes()[:-1])
    with Path("vast.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
        np.lib.format.write_array_header_1_0(file, header)
    np.savez("good.npz", np.full(3, 77, np.int8))
    Path("flipped.npz").write_bytes(Path("good.npz").read_bytes().replace(b"MMM", b"MNM"))
    for name in ("words.csv", "words.png", "words.doc"):
        Path(name).write_text("1,2,3\n4,five,6\n")
    Path("folder.csv").mkdir()


@pytest.mark.parametrize(
    "command", ["run net.tflite --input", "profile net.tflite --data", "build net.onnx --quantize"]
)
def test_a_file_that_cannot_be_read(command):
    names = "absent.npy cut.npy vast.npy flipped.npz words.csv words.png words.doc folder.csv"
    for name in names.split():
        said = microdeploy(*command.split(), name, status=2).stderr
        assert said.startswith("error: ") and name in said


@pytest.mark.parametrize("option", ["data", "labels", "golden"])
def test_a_file_for_validation_that_cannot_be_read(option):
    for name in ("absent.npy", "cut.npy", "words.csv"):
        files = {"data": "good.npy" if option == "labels" else None, option: name}
        with pytest.raises(InputError, match=name):
            Deployment("net.tflite").validate(**files)
    assert not Path("build").exists()


@pytest.mark.parametrize(
    "command",
    [
        "run net.tflite --input good.npy --output good.npy/y.npz",
        "run net.tflite --input good.npy --output folder.csv",
        "run net.tflite --input good.npy --dump-tensors good.npy/y.npz",
        "report net.tflite --html good.npy/a/b.html",
        "compile net.tflite -o good.npy/out",
        "compile net.tflite --dump-ir good.npy",
        "compile net.tflite --format mlf -o good.npy/net.tar",
        "tune net.tflite --tuning-log good.npy/log.jsonl",
    ],
)
def test_a_place_that_cannot_be_written(command):
    said = microdeploy(*command.split(), status=2).stderr
    assert said.startswith(f"error: Cannot write {command.split()[-1]}: ")
    assert not Path("build").exists()


@pytest.mark.parametrize("command", ["run --input", "profile --data"])
def test_data_that_do_not_fit_the_input(command):
    for text, cause in (("1,2", "takes 3"), ("1,2,300", "from -128 to 127")):
        Path("x.csv").write_text(text)
        said = microdeploy(*command.split(), "x.csv", "net.tflite", status=2).stderr
        assert cause in said and "Building" not in said


@pytest.mark.parametrize(
    "options", ["net.tflite --max-flash 64k", "net.onnx --quantize good.npz --dump-tensors t.npz"]
)
def test_looking_ahead_does_and_says_nothing_twice(options):
    require_board("mps2_an386")
    said = microdeploy("run", "--board=mps2_an386", "--input=good.npy", *options.split()).stderr
    assert said.count("Compiling") == 1 and len(set(said.splitlines())) == len(said.splitlines())
