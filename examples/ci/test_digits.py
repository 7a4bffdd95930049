"""What a team might ask of its model on every push."""

from pathlib import Path

import numpy as np

DIGITS = Path(__file__).parent.parent / "digits"
MODEL = DIGITS / "digits.tflite"


def test_the_device_reads_a_digit(microdeploy_device):
    device = microdeploy_device(MODEL)
    with np.load(DIGITS / "held_out.npz") as held_out:
        (scores,) = device.run(held_out["image"][0])
        assert scores.argmax() == held_out["labels"][0]


def test_the_device_agrees_with_the_reference_and_is_accurate(microdeploy_deployment):
    validation = microdeploy_deployment(MODEL).validate(data=DIGITS / "held_out.npz", samples=20)
    assert validation.passed, str(validation)
    assert validation.accuracy.device >= 0.9


def test_the_model_keeps_to_its_ram(microdeploy_deployment):
    report = microdeploy_deployment(MODEL).report(max_ram="2k")
    assert report.passed, report.failures
