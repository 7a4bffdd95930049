"""Which reference judges, and golden files."""

from dataclasses import replace

import numpy as np
import pytest

from kit.checks import microdeploy, validated
from kit.networks import Network, small_classifier
from kit.operator_bench import Bench
from kit.recurrent import lstm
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
    assert "--golden" in microdeploy("validate", classifier, status=3).stderr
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
