"""Programs from `torch.export` against PyTorch."""

import zipfile
from importlib import import_module, util

import pytest

from kit.checks import assert_matches_reference, compiled, kernels_of, microdeploy, missing
from kit.onnx_networks import assert_all_traced, labels_of
from kit.twins import Twins


@pytest.fixture
def torch():
    if not util.find_spec("torch"):
        missing("PyTorch is not installed")
    module = import_module("torch")
    module.manual_seed(0)
    return module


def export(torch, path, layers, forward, *shapes, training=False, **options):
    module = type("Net", (torch.nn.ModuleList,), {"forward": forward})(layers).train(training)
    program = torch.export.export(module, tuple(map(torch.randn, shapes)), **options)
    torch.export.save(program, path)
    return sum(node.op == "call_function" for node in program.graph.nodes)


def image_layers(nn):
    stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
    stem[1].running_var.uniform_(0.5, 2)
    block = nn.Sequential(
        nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), nn.Conv2d(8, 8, 1), nn.Hardswish()
    )
    head = nn.Sequential(
        nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(64, 5)
    )
    return [stem, block, head]


def test_image_and_sequence_networks(torch, tmp_path):
    nn, path = torch.nn, tmp_path / "net.pt2"
    layers = [
        *image_layers(nn),
        nn.Conv1d(3, 8, 3),
        nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True),
        nn.GRU(8, 5),
        nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True),
    ]

    def forward(net, image, x):
        y = net[0](image)
        gated = y * torch.sigmoid(y.mean((2, 3), keepdim=True))
        scores = net[2](torch.cat([y + net[1](y), gated], 1)).softmax(1)
        x = net[3](x).transpose(1, 2)
        sequence, (_, cell) = net[4](x)
        padded = torch.nn.functional.pad(x, (1, 2), "reflect")
        others = *x.max(1), *x.topk(2), *x.split([3, 5], 2), x.cumsum(1), x[:, [1, 3]].amin(2)
        named = {"last": sequence[:, -1], "cell": cell, "gru": net[5](x)[1], "all": net[6](x)}
        return scores, named, torch.selu(padded).log_softmax(1), *others

    batch = {"image": {0: torch.export.Dim("batch")}, "x": None}
    count = export(torch, path, layers, forward, (2, 3, 8, 8), (2, 3, 7), dynamic_shapes=batch)
    metadata = assert_matches_reference(path)
    assert metadata["inputs"][0]["shape"] == [1, 3, 8, 8]
    assert "lstm_gates" in labels_of(metadata)
    assert_all_traced(metadata, count)
    # The image's softmax is the first, and its operators come before it.
    sources = [(op, f["name"]) for f in metadata["functions"][1:] for op in f["source_ops"]]
    end = min(op["index"] for op, _ in sources if "softmax" in op["type"])
    inner = [name for op, name in sources if op["index"] < end]
    assert not any("transpose" in name or "relu" in name for name in inner)


def test_layers_get_the_kernels_of_their_tflite_twin(torch, tmp_path):
    nn, twins = torch.nn, Twins("float32")
    x = twins.relu(twins.batch_norm(twins.conv(twins.input(1, 8, 8, 3), 8)))
    x = twins.pool(twins.depthwise(x, activation="RELU6"), "MAX", 2)
    tflite, _ = twins.save(tmp_path / "twin", twins.dense(twins.flatten(x), 5))
    layers = nn.Sequential(
        image_layers(nn)[0],
        *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(128, 5)),
    )
    path = tmp_path / "net.pt2"
    export(torch, path, [layers], lambda net, x: net[0](x.permute(0, 3, 1, 2)), (1, 8, 8, 3))
    kernels = kernels_of(assert_matches_reference(path, "mps2_an386"))
    assert kernels == kernels_of(compiled(tflite, "--cpu", "cortex-m4"))
    assert len(kernels) == 4 and "tvm_loops" not in kernels


def test_a_converter_that_ignores_an_argument_is_caught(torch, tmp_path, monkeypatch):
    from microdeploy.frontend.torch.layers import LAYERS

    monkeypatch.delitem(LAYERS, "aten.elu.default")
    export(torch, tmp_path / "selu.pt2", [], lambda _, x: torch.selu(x), (4,))
    assert "other values than PyTorch" in microdeploy("compile", "selu.pt2", status=2).stderr


def test_refusals(torch, tmp_path):
    path = tmp_path / "odd.pt2"
    export(
        torch,
        path,
        [torch.nn.Dropout()],
        lambda net, x: net[0](torch.linalg.inv(x)).sum() + net[0](x),
        (3, 3),
        training=True,
    )
    message = microdeploy("compile", path, status=2).stderr
    assert "linalg_inv" in message and ".eval()" in message


def test_without_pytorch_the_message_says_what_to_install(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "net.pt2", "w") as archive:
        archive.writestr("net/archive_format", "pt2")
    find = util.find_spec
    monkeypatch.setattr(
        util, "find_spec", lambda name, *rest: None if name == "torch" else find(name, *rest)
    )
    assert "microdeploy[torch]" in microdeploy("compile", tmp_path / "net.pt2", status=3).stderr
