"""A quick share of `benchmarks/mutate_models.py`, and the smallest case of each fault it found."""

import math
import random
from pathlib import Path

import numpy as np
import pytest

from kit.bounds import out_of_bounds
from kit.checks import microdeploy, require_programs
from kit.damaged_models import is_raw
from kit.mutations import mutate
from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from kit.recurrent import handle
from kit.seed_models import SEEDS, flags_for
from kit.small_models import dense_model
from kit.tflite_writer import options
from microdeploy import cli
from microdeploy.frontend.unexplained import UNEXPLAINED


def test_damaged_models_are_refused_or_compile_to_sound_c(capfd):
    require_programs("gcc")
    statuses = []
    for number, (name, save) in enumerate(SEEDS.items()):
        model, library = save(Path(name)), Path(f"library{number}")
        data, change = mutate(model.read_bytes(), random.Random(name))
        model.write_bytes(data)
        statuses.append(cli.run(["compile", name, "-o", str(library), *flags_for(name)]))
        said = capfd.readouterr().err
        assert statuses[-1] in (0, 2) and "Warning:" not in said, f"{name}: {change}\n{said}"
        assert not is_raw(said), f"{name}: {change}\n{said}"
        if statuses[-1] == 0 and statuses.count(0) % 3 == 0:
            assert not out_of_bounds(library), f"{name}: {change}"
    assert min(statuses.count(0), statuses.count(2)) > 15


@pytest.mark.parametrize(
    "reason",
    [
        "(IndexError: tuple index out of range)",
        "cannot reshape array of size 32 into shape (1,2,8)",
        "the LHS input has shape R.shape([1, 4])",
        UNEXPLAINED,
    ],
)
def test_a_refusal_without_a_cause_counts_as_a_fault(reason):
    assert is_raw(f"#0 Pad 'y': {reason}")


def test_the_bounds_check_sees_inside_the_working_memory():
    require_programs("gcc")
    microdeploy("compile", dense_model(Path("net.tflite")), "-o", "library")
    source = Path("library/src/net_layers.c")
    head, _, tail = source.read_text().rpartition("}")
    source.write_text(f"{head}output[-1] = 0; output[4] = 0;}}{tail}")
    assert "heap-buffer-overflow" in out_of_bounds(Path("library"))


def _with(name, count, table=None, **fields):
    def build(net, x):
        return net.operator(name, [x] * count, net.like(x), table and options(table, **fields))

    return build


def _without_zero_point(net, x):
    result = net.relu6(net.image((2,)))
    net.graph.tensors[result.index].quantization.zeroPoint = None
    return result


FAULTS = {
    "is declared as int64, and gets float32": lambda net, x: net.operator(
        "TRANSPOSE", [x, net.constant(np.int32([1, 0]))], net.tensor(x.shape, "int64")
    ),
    "input 1 is float32, and needs integers": lambda net, x: net.operator(
        "TRANSPOSE", [x, net.constant(np.float32([1, 0]))], net.like(x)
    ),
    "wrong number of inputs (2)": _with("SIN", 2),
    "neither SAME nor VALID": _with("MAX_POOL_2D", 1, "Pool2DOptions", padding=2),
    "its count is not that of its inputs": _with("PACK", 2, "PackOptions", valuesCount=1),
    "its number of pieces": _with("UNPACK", 1, "UnpackOptions", num=1),
    "has a scale and no zero point": _without_zero_point,
    "it pads, and changes the zero point": lambda net, x: net.operator(
        "SPACE_TO_BATCH_ND",
        [net.image((1, 1, 1)), net.constant(np.int32([2])), net.constant(np.int32([[1, 0]]))],
        net.tensor((2, 1, 1), "int8", 0.03, 9),
    ),
    "its weights hold NaN": lambda net, x: net.dense(x, 2, edit=lambda w: w.fill(math.nan)),
    "beyond 32 bits": lambda net, x: net.operator(
        "MUL", [net.image((2,))] * 2, net.tensor((2,), "int8", 1e-30)
    ),
    "more than one ellipsis": lambda net, x: net.operator(
        "STRIDED_SLICE",
        [x, *[net.constant(np.int32([1, 1]))] * 3],
        net.like(x),
        options("StridedSliceOptions", ellipsisMask=3),
    ),
    "is int4[2], and has 8 bytes": lambda net, x: net.tensor((2,), "int4", data=np.int32([1, 0])),
    "more than two inputs": _with("ADD", 3),
    "its alpha is inf": _with("LEAKY_RELU", 1, "LeakyReluOptions", alpha=math.inf),
    "is marked as a variable too": lambda net, x: net.image((2,), "float32", isVariable=True),
    "has no scale": lambda net, x: net.pool(net.input((1, 2, 2, 1), "int8"), "MAX", 2),
    "must have the scale and zero point of its input": lambda net, x: net.operator(
        "REDUCE_MAX", [net.image((2,)), net.constant(np.int32([0]))], net.tensor((), "int8", 0.5)
    ),
    "an input is a variable's handle": lambda net, x: net.reshape(handle(net, "v"), [1]),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_operators_that_once_got_through(reason):
    net = Network()
    result = FAULTS[reason](net, net.image((2, 2), "float32"))
    result = net.operator("CAST", [result], net.tensor(result.shape, "float32"))
    assert reason in microdeploy("compile", net.save(Path("net.tflite"), result), status=2).stderr


def test_recurrent_weights_of_the_wrong_shape():
    g = OnnxGraph()
    result = g.GRU(g.input(2, 1, 3), g.weights(1, 6, 3), g.weights(1, 4, 2), hidden_size=2)
    message = microdeploy("compile", g.save(Path("net.onnx"), result), status=2).stderr
    assert "input 2 has the shape (1, 4, 2), and needs (1, 6, 2)" in message
