import numpy as np


def test_deployment(microdeploy_deployment, microdeploy_board):
    validation = microdeploy_deployment("digits/digits.tflite", optimize="speed").validate()
    assert validation.passed and validation.board == microdeploy_board == "host"


def test_device(microdeploy_device):
    golden = np.load("golden.npz")
    (scores,) = microdeploy_device("digits/digits.tflite").run(golden["input0"][0])
    assert np.array_equal(scores, golden["output0"][0])
