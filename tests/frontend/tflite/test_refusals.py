"""What cannot be compiled is refused in one message, with nothing written."""

import numpy as np
import pytest

from kit.checks import microdeploy, public_model
from kit.networks import Network


def _refusal(model, tmp_path):
    result = microdeploy("compile", model, "-o", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()
    assert "Traceback" not in result.stderr
    return result.stderr


def test_one_message_lists_every_operator(tmp_path):
    net = Network()
    x = net.image((1, 4), "float32")
    x = net.operator("Mystery", [x], net.tensor(x.shape, "float32", name="first"))
    x = net.operator("LSH_PROJECTION", [net.dense(x, 4)], net.tensor(x.shape, "int32", name="hash"))
    x = net.operator("SOFTMAX", [x], net.tensor(x.shape, "int32", name="wrong type"))
    message = _refusal(net.save(tmp_path / "several.tflite", x), tmp_path)
    assert "3 operators cannot be compiled" in message
    assert "#0 CUSTOM:Mystery 'first' (float32 -> float32): a custom operator" in message
    assert "#2 LSH_PROJECTION 'hash' (float32 -> int32): not supported" in message
    assert "#3 SOFTMAX 'wrong type' (int32 -> int32): supported only for" in message
    assert "microdeploy ops" in message


def test_a_shape_from_the_data_names_its_operator(tmp_path):
    net = Network()
    x, shape = net.image((1, 6), "float32"), net.input((2,), "int32", name="wanted")
    y = net.operator("RESHAPE", [x, shape], net.tensor((1, 1), "float32", shapeSignature=[-1, -1]))
    message = _refusal(net.save(tmp_path / "shape.tflite", net.dense(y, 2, depth=1)), tmp_path)
    assert "1 operator cannot" in message
    assert "#0 RESHAPE" in message
    assert "a shape depends on the data: input 1 ('wanted')" in message


def test_what_follows_a_refusal_is_not_blamed(tmp_path):
    net = Network()
    shape = net.operator("WHERE", [net.input((2,), "bool")], net.tensor((2,), "int32"))
    x = net.constant(np.ones(4, np.float32))
    y = net.operator("RESHAPE", [x, shape], net.like(x, (2, 2)))
    message = _refusal(net.save(tmp_path / "where.tflite", y), tmp_path)
    assert "WHERE" in message
    assert "RESHAPE" not in message


@pytest.mark.parametrize(
    ("name", "advice"), [("ethos-u", "Vela"), ("FlexTensorListReserve", "batch_size=1")]
)
def test_known_custom_operators_get_their_own_advice(name, advice, tmp_path):
    net = Network()
    x = net.image((1, 4))
    y = net.operator(name, [x, net.tensor((64,), "uint8")], net.like(x))
    assert advice in _refusal(net.save(tmp_path / "custom.tflite", y), tmp_path)


def test_a_public_model_with_a_custom_operator(tmp_path):
    assert "Vela" in _refusal(public_model("unsupported/person_detect_vela.tflite"), tmp_path)


def test_a_window_that_tflite_micro_would_cut_to_16_bits(tmp_path):
    net = Network()
    pooled = net.pool(net.image((1, 4, 4, 4)), "MAX", (3, 2**19 + 3), stride=1, padding="SAME")
    assert "limit is 32,767" in _refusal(net.save(tmp_path / "net.tflite", pooled), tmp_path)
