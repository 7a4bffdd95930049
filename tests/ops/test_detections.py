"""TensorFlow Lite's detection operators, against TFLite Micro or LiteRT."""

import math
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from tflite_micro.python.tflite_micro import runtime

from kit.checks import compiled, microdeploy, require_board, validated
from kit.detectors import as_float, postprocess, random_anchors, ssd, suppression
from kit.faults import plant
from kit.networks import Network
from kit.operator_bench import LITERT, Bench, check_operators

BOXES = 70
REGULAR = {"use_regular_nms": True}


def source(b, shape, dtype, span):
    """Quantised ones take few values, so that many are equal."""
    if dtype == "float32":
        return b.source(shape, dtype, span=span)
    zero_point = {"int8": -20, "uint8": 100, "int16": 0}[dtype]
    steps = [zero_point + round(end * 16) for end in span]
    return b.source(shape, dtype, 1 / 16, zero_point, span=steps)


def add_postprocess(b, dtype, columns, *, width=4, is_direct=False, **settings):
    inputs = [
        source(b, (1, BOXES, width), dtype, (-2, 2)),
        source(b, (1, BOXES, columns), dtype, (-0.5, 1)),
        random_anchors(b, BOXES, dtype),
    ]
    inputs = inputs if is_direct else [as_float(b, x) for x in inputs]
    for result in postprocess(b, *inputs, **settings):
        b.compare(result, f"{dtype}, {columns} columns, {settings}")


def test_postprocessing_equals_tflite_micro():
    def build(b):
        for dtype in ("float32", "int8"):
            add_postprocess(b, dtype, 4)
            add_postprocess(b, dtype, 1, background=False, max_detections=80, width=6)
            add_postprocess(b, dtype, 3, max_detections=30, nms_score_threshold=0.875)
            add_postprocess(b, dtype, 4, max_detections=30, **REGULAR)
            add_postprocess(b, dtype, 5, max_detections=9, detections_per_class=2, **REGULAR)
            add_postprocess(b, dtype, 2, detections_per_class=3, **REGULAR)
        add_postprocess(b, "int8", 3, nms_score_threshold=99.0)
        add_postprocess(b, "int8", 90, background=False, nms_iou_threshold=1.0)
        add_postprocess(b, "int8", 90, detections_per_class=1, **REGULAR)
        add_postprocess(b, "int16", 3, max_detections=40, nms_score_threshold=-0.25)
        add_postprocess(b, "float32", 2, max_detections=70, nms_score_threshold=-0.25)
        add_postprocess(b, "uint8", 3, is_direct=True)
        add_postprocess(b, "int8", 3, is_direct=True, max_classes_per_detection=2, **REGULAR)

    metadata = check_operators(build, folds=False)
    assert {function["kernel"] for function in metadata["functions"]} == {"detect"}


def test_several_classes_for_a_detection_equal_litert():
    def build(b):
        for dtype in ("float32", "int8"):
            add_postprocess(b, dtype, 20, max_classes_per_detection=4)
            add_postprocess(b, dtype, 3, max_classes_per_detection=3, max_detections=60)
        add_postprocess(b, "int8", 2, max_classes_per_detection=2)

    check_operators(build, LITERT, folds=False)


def test_suppression_equals_litert():
    def build(b):
        def add(dtype, **limits):
            inputs = (source(b, shape, dtype, (-0.3, 1)) for shape in ((BOXES, 4), (BOXES,)))
            for result in suppression(b, *(as_float(b, x) for x in inputs), **limits):
                b.compare(result, f"{dtype}, {limits}")

        for dtype in ("float32", "int8"):
            add(dtype)
            add(dtype, most=100, least=0.5, overlap=0.25, sigma=0.0)
            add(dtype, most=100, least=-math.inf, overlap=1.0, sigma=0.5)
            add(dtype, most=40, least=0.25, overlap=0.5, sigma=0.1)
            for sigma in (None, 0.3):
                overlap, least = (b.source((), "float32", span=(0.2, 0.6)) for _ in range(2))
                add(dtype, most=30, overlap=overlap, least=least, sigma=sigma)
        add("int8", overlap=0.0)

    check_operators(build, LITERT, folds=False)


def unchanged_in_litert(path, sample):
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), sample, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(item["index"]) for item in interpreter.get_output_details()]


def test_litert_agrees_on_the_file_as_it_is():
    """The judge of the other tests gets a restated file. An old export has no output shapes."""
    b = Bench()
    add_postprocess(b, "uint8", 4, is_direct=True, has_shapes=False)
    add_postprocess(b, "float32", 6, max_classes_per_detection=2, has_shapes=False)
    for sigma in (None, 0.4):
        inputs = (b.source(shape, "float32", span=(0, 1)) for shape in ((BOXES, 4), (BOXES,)))
        for result in suppression(b, *inputs, most=50, sigma=sigma):
            b.compare(result, "")
    results, _ = b.run("old")
    for number, mine in enumerate(results):
        theirs = unchanged_in_litert("old.tflite", [data[number] for data in b.samples])
        for actual, expected in zip(mine, theirs, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)
    verdict, _ = validated("old.tflite", "host", "--data", "old-in.npz")
    assert verdict["reference"].startswith("LiteRT")


@pytest.mark.parametrize("board", ["host", "mps2_an386"])
def test_a_whole_ssd_equals_tflite_micro_on_the_file_as_it_is(board):
    require_board(board)
    model, random = ssd(Path("ssd.tflite")), np.random.default_rng(0)
    coarse = random.integers(-128, 128, (6, 1, 4, 4, 3)) * np.linspace(0, 1, 6).reshape(6, *[1] * 4)
    images = np.int8(coarse).repeat(12, 2).repeat(12, 3)
    np.save("images.npy", images)
    samples = microdeploy("run", model, "--board", board, "--input", "images.npy", "--json")
    interpreter, counts = runtime.Interpreter.from_file(str(model), arena_size=1 << 20), set()
    for image, (boxes, classes, scores, (count,)) in zip(
        images, samples.json["samples"], strict=True
    ):
        interpreter.set_input(image, 0)
        interpreter.invoke()
        assert count == interpreter.get_output(3)[0]
        counts.add(count := int(count))
        for index, (mine,) in enumerate((boxes, classes, scores)):
            expected = interpreter.get_output(index)[0, :count]
            np.testing.assert_allclose(np.float32(mine)[:count], expected, atol=1e-6 * (not index))
            assert not np.any(mine[count:])
    assert len(counts) > 2


def test_run_prints_a_line_for_each_detection():
    net = Network()
    inputs = [net.input((1, 2, width), "float32") for width in (4, 3)]
    anchors = net.constant(np.float32([[0.5, 0.5, 0.5, 0.25], [0.25, 0.25, 0.1, 0.1]]))
    model = net.save(Path("net.tflite"), *postprocess(net, *inputs, anchors))
    np.savez("in.npz", np.zeros((1, 2, 4), "f"), np.float32([[[0, 0.1, 0.75], [0.9, 0, 0]]]))
    Path("names.txt").write_text("???\ncat\ndog\n")
    flags = "--board", "host", "--input", "in.npz", "--class-names", "names.txt"
    assert microdeploy("run", model, *flags).stdout.splitlines() == [
        "sample 0, detections: 1",
        "  dog (class 1), score 0.75, y 0.25 to 0.75, x 0.375 to 0.625",
    ]


def test_validate_excuses_a_near_tie_and_no_fault():
    net = Network()
    offsets, logits = (net.input((1, 9, width), "float32") for width in (4, 2))
    scores = net.operator("LOGISTIC", [logits], net.like(logits))
    model = net.save(Path("net.tflite"), *postprocess(net, offsets, scores, random_anchors(net, 9)))
    np.savez("ties.npz", np.zeros((1, 9, 4), "f"), np.zeros((1, 9, 2), "f"))
    flags = model, "--board", "host", "-o", "out"
    microdeploy("generate", *flags)
    plant("net_logistic_0", "output[17] += 1e-7f;")
    assert "near tie" in microdeploy("validate", *flags, "--data", "ties.npz").stdout
    source = Path("out/model/src/net_layers.c")
    source.write_text(source.read_text().replace("corners) > 0.5f", "corners) > 0.05f"))
    verdict = microdeploy("validate", *flags, "--data", "ties.npz", "--json", status=1).json
    assert verdict["first_difference"]["function"] == "detect_1"


def test_an_ssd_keeps_no_floats_but_its_outputs():
    functions = compiled(ssd(Path("ssd.tflite")))["functions"]
    floats = [x for item in functions for x in item["arguments"] if x["dtype"] == "float32"]
    assert [x["role"] for x in floats] == ["output"] * 4
    assert functions[-1]["workspace_bytes"] <= 64


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"max_detections": None}, "its option max_detections is missing"),
        ({"max_detections": -1}, "its max_detections is -1, not a positive integer"),
        ({"max_detections": 2**40}, "its max_detections is 1099511627776, which is above"),
        ({"max_classes_per_detection": 1.5}, "its max_classes_per_detection is 1.5, not a"),
        ({"detections_per_class": 0, **REGULAR}, "its detections_per_class is 0"),
        ({"num_classes": 5}, "its scores are [1, 6, 3], for 6 boxes and a num_classes of 5"),
        ({"nms_iou_threshold": 1.5}, "its nms_iou_threshold is 1.5, not above 0 and at most 1"),
        ({"nms_score_threshold": math.nan}, "its nms_score_threshold is nan"),
        ({"h_scale": 0.0}, "its h_scale is 0"),
        ({"x_scale": "ten"}, "its x_scale is not a number"),
        ({"raw": b"\x01\x02"}, "its options are missing or damaged"),
        ({"anchors": 5}, "its anchors are [5, 4], for 6 boxes"),
        ({"images": 2}, "it takes one image, and gets 2"),
    ],
)
def test_damaged_postprocessing_is_refused_by_name(settings, reason):
    net, settings = Network(), dict(settings)
    images, anchors, raw = (settings.pop(key, None) for key in ("images", "anchors", "raw"))
    inputs = [net.input((images or 1, 6, width), "float32") for width in (4, 3)]
    results = postprocess(
        net, *inputs, random_anchors(net, anchors or 6), has_shapes=False, **settings
    )
    if raw:
        net.graph.operators[0].customOptions = list(raw)
    assert reason in microdeploy("compile", net.save(Path("net.tflite"), *results), status=2).stderr


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"most": -1}, "its max_output_size is -1"),
        ({"overlap": 2.0}, "its iou_threshold is 2.0, not 0 to 1"),
        ({"least": math.nan}, "its score_threshold is NaN"),
        ({"sigma": -1.0}, "its soft_nms_sigma is -1"),
    ],
)
def test_damaged_suppression_is_refused_by_name(limits, reason):
    net = Network()
    results = suppression(net, net.input((6, 4), "float32"), net.input((6,), "float32"), **limits)
    assert reason in microdeploy("compile", net.save(Path("net.tflite"), *results), status=2).stderr
