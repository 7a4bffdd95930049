"""ONNX files that are split, open-ended, damaged or beyond what can be compiled."""

import onnx
import pytest

from kit.checks import assert_matches_reference, microdeploy
from kit.onnx_networks import OnnxGraph


def refusal(*arguments):
    return microdeploy("compile", *arguments, status=2).stderr


@pytest.fixture
def split_model(tmp_path):
    g, path = OnnxGraph(), tmp_path / "folder/net.onnx"
    path.parent.mkdir()
    model = g.model(g.dense(g.input(1, 8), 4, 8))
    onnx.save(model, path, save_as_external_data=True, location="net.data", size_threshold=0)
    return path


def test_changed_external_data_is_compiled_again(split_model):
    data = split_model.with_suffix(".data")
    before = microdeploy("compile", split_model, "--json").json["model_hash"]
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert microdeploy("compile", split_model, "--json").json["model_hash"] != before


def test_missing_and_short_external_data(split_model):
    data = split_model.with_suffix(".data")
    data.write_bytes(data.read_bytes()[:20])
    assert "too short" in refusal(split_model)
    data.unlink()
    assert "net.data, which is missing" in refusal(split_model)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_folder_of_the_model(way, split_model, tmp_path):
    outside = split_model.with_suffix(".data").rename(tmp_path / "net.data")
    split_model.with_suffix(".data").symlink_to(outside)
    model = onnx.load(split_model, load_external_data=False)
    location = {"relative": "../net.data", "absolute": str(outside), "link": "net.data"}[way]
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    split_model.write_bytes(model.SerializeToString())
    assert "outside the model's own folder" in refusal(split_model)


def test_open_dimensions(tmp_path):
    g = OnnxGraph()
    model = g.save(tmp_path / "open.onnx", g.conv(g.input("batch", 2, "time"), 3, 2, 3))
    assert "--input-shape x0=?,2,?" in refusal(model)
    metadata = assert_matches_reference(model, "host", "--input-shape", "x0=2,2,9")
    assert metadata["outputs"][0]["shape"] == [2, 3, 7]


def test_one_message_lists_every_refusal(tmp_path):
    g = OnnxGraph()
    x = g.input(3, 3)
    outputs = g.Relu(g.Det(g.Mystery(x, domain="custom"))), g.Unique(x), g.dense(x, 2, 5)
    message = refusal(g.save(tmp_path / "odd.onnx", *outputs))
    assert [line.split()[1] for line in message.splitlines() if line.startswith("  #")] == [
        "Mystery",
        "Det",
        "Unique",
        "Gemm",
    ]
    assert "depends on data" in message


def test_damaged_files_never_give_a_traceback(tmp_path):
    g, path = OnnxGraph(), tmp_path / "net.onnx"
    data = g.model(g.Relu(g.conv(g.input(1, 1, 3, 3), 1, 1, 1, 1))).SerializeToString()
    for length in range(1, len(data), 7):
        path.write_bytes(data[:length])
        assert str(path) in refusal(path)
