"""Which reference judges, and golden files."""

from dataclasses import replace

import numpy as np
import pytest

from kit.checks import microdeploy, validated
from kit.faults import plant
from kit.networks import Network, small_classifier
from kit.operator_bench import Bench
from kit.recurrent import lstm
from kit.report_networks import random_inputs
from kit.tflite_writer import options
from microdeploy.validate import references
from microdeploy.validate.references import litert, litert_operators

_MICRO, _LITERT = references.RUNTIMES["tflite"]


@pytest.fixture
def without(monkeypatch):
    def uninstall(*absent):
        runtimes = [replace(r, package="absent") if r in absent else r for r in (_MICRO, _LITERT)]
        monkeypatch.setitem(references.RUNTIMES, "tflite", tuple(runtimes))

    return uninstall


@pytest.fixture
def with_fault(monkeypatch):
    def inject(fault):
        faulty = replace(_MICRO, module="kit.faulty_reference")
        monkeypatch.setitem(references.RUNTIMES, "tflite", (faulty, _LITERT))
        monkeypatch.setenv("FAULT", fault)

    return inject


def test_a_faulty_reference(classifier, with_fault, capfd):
    with_fault("abort")
    result = microdeploy("validate", classifier, "--json").json
    assert result["reference"].startswith("LiteRT")
    assert "crashed" in result["notes"][0]
    assert "noise" not in capfd.readouterr().out

    with_fault("far off")
    output = microdeploy("validate", classifier).stdout
    assert "Reference: LiteRT" in output
    assert "disagree on this model by up to 64" in output

    # Within rounding, the second opinion excuses nothing: one step from TFLite Micro fails.
    with_fault("one step off")
    assert "Reference: TFLite Micro" in microdeploy("validate", classifier, status=1).stdout


def test_samples_on_which_the_reference_aborts_are_left_out(classifier, with_fault, monkeypatch):
    with_fault("abort on a positive start")
    monkeypatch.setitem(references.RUNTIMES, "tflite", references.RUNTIMES["tflite"][:1])
    images = random_inputs((1, 12, 10, 3), 4)
    images.reshape(4, -1)[:, 0] = [-5, 5, -5, -5]
    outputs = references.expected_outputs(references.Job(classifier, [[x] for x in images], 2))
    answers = [scores.argmax() for scores, _ in outputs.outputs]
    np.savez("data.npz", images, labels=[answers[0], 0, answers[1], (answers[2] + 1) % 5])
    flags = (classifier, "-o", "out", "--data", "data.npz", "--json")
    result = microdeploy("validate", *flags).json
    assert (result["samples"], result["skipped_samples"]) == (3, [1])
    assert "fails on 1 of 4 samples (1): it crashed" in result["notes"][0]
    assert result["accuracy"]["device"] == pytest.approx(2 / 3)
    plant("classifier_softmax_7", "static int runs; output[0] ^= ++runs == 3;")
    assert microdeploy("validate", *flags, status=1).json["mismatches"][0]["sample"] == 3


def test_a_wide_softmax_is_judged_on_the_rows_that_the_references_survive(tmp_path):
    net = Network()
    model = net.save(tmp_path / "wide.tflite", net.softmax(net.input((1, 1001), "int8", 0.1)))
    flat, peaked = np.zeros((1, 1001), np.int8), random_inputs((1, 1001), 2)
    np.save("some.npy", [flat, *peaked])
    result = microdeploy("validate", model, "--data", "some.npy", "--json").json
    assert (result["samples"], result["skipped_samples"]) == (2, [0])
    np.save("none.npy", flat)
    message = microdeploy("validate", model, "--data", "none.npy", status=3).stderr
    assert "No reference can run" in message and "install" not in message.lower()


def test_a_hybrid_product_with_two_batch_axes(tmp_path):
    net = Network()
    x = net.image((2, 3, 4, 8), "float32")
    outputs = [
        net.operator(
            "BATCH_MATMUL",
            [x, net.constant(np.int8(net.random.integers(-127, 128, (*batch, 8, 5))), 0.01)],
            net.like(x, (2, 3, 4, 5)),
            options("BatchMatMulOptions"),
        )
        for batch in ((), (2, 3), (1, 3), (2, 1))
    ]
    result, _ = validated(net.save(tmp_path / "hybrid.tflite", *outputs))
    assert result["largest_error"] < 1e-4


def test_the_reference_runs_the_named_signature(tmp_path):
    first = Network()
    first.returns(scores := first.dense(first.image((1, 6)), 3))
    first.sign("first")
    second = Network(1, first)
    second.returns(second.softmax(second.dense(second.image((1, 4)), 5)))
    second.sign("second")
    model = first.save(tmp_path / "two.tflite", scores)
    flags = ("--signature", "second")
    result, metadata = validated(model, "host", *flags, "--save-golden", "second.golden")
    assert metadata["outputs"][0]["shape"] == [1, 5]
    assert [layer["verdict"] for layer in result["layers"]] == ["agrees", "agrees"]
    microdeploy("validate", model, "--golden", "second.golden", *flags)
    message = microdeploy("validate", model, "--golden", "second.golden", status=2).stderr
    assert "saved with --signature second" in " ".join(message.split())


def test_litert_alone_is_as_sharp_on_dense_layers(without, tmp_path):
    net = Network()
    x = net.dense(net.image((4, 30)), 40, bias=False, per_channel=True)
    x = net.softmax(net.dense(x, 40, gain=2, scale=0.2))
    without(_MICRO)
    result, _ = validated(net.save(tmp_path / "dense.tflite", x), "host", "--samples", 40)
    assert "within 2 steps" in result["tolerance"]
    assert result["largest_error"] == 0


def _wide_operators(bench):
    x, y = (bench.real((2, 30, 8), "int16", reach) for reach in (4, 1))
    bench.apply("SQUARED_DIFFERENCE", [x, y], bench.result(x.shape, "int16", 30))
    positive = bench.source((900,), "int16", 0.0002, values=np.arange(900) ** 1.5)
    bench.apply("RSQRT", [positive], bench.tensor(positive.shape, "int16", 0.001))
    weights = bench.constant(np.int8(bench.random.integers(-127, 128, (5, 8))), 0.01)
    output = bench.result((2, 30, 5), "int16", 9)
    bench.apply("FULLY_CONNECTED", [x, weights], output, "FullyConnectedOptions", keepNumDims=True)


def test_litert_computes_int16_as_tflite_micro_does():
    """Keras writes operators that TFLite Micro lacks beside those of a layer normalisation."""
    bench = Bench()
    _wide_operators(bench)
    bench.assert_equal(bench.expected(_LITERT), bench.expected(_MICRO))


def test_litert_without_tflite_micro_takes_an_int16_root_in_float(monkeypatch):
    bench = Bench()
    _wide_operators(bench)
    monkeypatch.setattr(litert_operators, "_results_in_micro", lambda *_: None)
    sample = [data[0] for data in bench.samples]
    outputs = litert.run(references.Job(bench.write("wide"), [sample], 3)).outputs
    assert np.abs(outputs[0][1] - bench.expected(_MICRO)[0][1]).max() <= 1


@pytest.mark.parametrize("lowest_divisor", [-128, -127])
def test_division_near_zero_is_judged_without_the_kernels_fault(lowest_divisor):
    bench = Bench()
    x = bench.source((256, 1), "int8", 0.01, 3, values=np.arange(-128, 128)[:, None])
    y = bench.source((200,), "int8", 0.05, -128, values=np.arange(200) + lowest_divisor)
    bench.apply("DIV", [x, y], bench.tensor((256, 200), "int8", 0.04, 9), "DivOptions")
    np.savez("data.npz", *bench.samples)
    result, _ = validated(bench.write("division"), "host", "--data", "data.npz")
    assert result["reference"].startswith("LiteRT")
    assert result["largest_error"] == 0


def test_litert_alone_does_not_judge_an_integer_lstm(without, tmp_path):
    net = Network()
    model = net.save(tmp_path / "lstm.tflite", lstm(net, net.image((1, 1, 3)), 2))
    without(_MICRO)
    assert "integer LSTM" in microdeploy("validate", model, status=3).stderr


def test_the_reference_takes_the_input_shape(tmp_path):
    net = Network()
    x = net.image((1, 4, 4, 2), name="image", shapeSignature=[-1, -1, 4, 2])
    model = net.save(tmp_path / "open.tflite", net.conv(x, 3))
    result, metadata = validated(model, "host", "--input-shape", "image=2,7,4,2")
    assert metadata["outputs"][0]["shape"] == [2, 7, 4, 3]
    assert result["largest_error"] == 0


def test_golden_files_stand_in_for_a_reference(classifier, without, tmp_path):
    golden = tmp_path / "kept" / "classifier.golden"
    microdeploy("validate", classifier, "--samples", 5, "--save-golden", golden)
    without(_MICRO, _LITERT)
    message = microdeploy("validate", classifier, status=3).stderr
    assert "--golden" in message and "pip install" in message
    result = microdeploy("validate", classifier, "--golden", golden, "--json").json
    assert (result["samples"], result["tolerance"]) == (5, "integers bit-equal")

    arrays = dict(np.load(golden))
    arrays["output1"][3, 0, 2] ^= 1
    np.savez(tmp_path / "edited.npz", **arrays)
    assert (
        "sample 3" in microdeploy("validate", classifier, "--golden", "edited.npz", status=1).stdout
    )

    (tmp_path / "cut").write_bytes(golden.read_bytes()[:300])
    other = small_classifier(tmp_path / "other.tflite", seed=1)
    for arguments, phrase in (
        ([other, "--golden", golden], "another model"),
        ([classifier, "--golden", "cut"], "damaged"),
        ([classifier, "--golden", "absent"], "Cannot read"),
        ([classifier, "--golden", golden, "--data", golden], "--data"),
        ([classifier, "--save-golden", classifier], "would replace"),
    ):
        assert phrase in microdeploy("validate", *arguments, status=2).stderr
