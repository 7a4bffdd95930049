"""Sequences that are split, built and indexed by constants, judged by ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from kit.checks import assert_matches_reference, microdeploy
from kit.onnx_networks import OnnxGraph


def _branch(g, flag, nodes):
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    arm = helper.make_graph(nodes, "arm", [], [result])
    return g.If(flag, then_branch=arm, else_branch=arm)


@pytest.mark.parametrize("board", ["host", "mps2_an386"])
def test_sequences_of_constant_positions(board):
    g = OnnxGraph()
    x = g.conv(g.input(1, 2, 4, 3), 5, 2, 1, 1)
    chunks, sized = g.SplitToSequence(x, 2, axis=1), g.SplitToSequence(x, [1, 0, 3], axis=-2)
    rows = g.SplitToSequence(x, axis=2, keepdims=0)
    known = g.SplitToSequence(g.weights(2, 1, 5, 3), keepdims=0)
    built = g.SequenceConstruct(g.SequenceAt(known, 1), g.Relu(g.SequenceAt(rows, -1)))
    grown = g.SequenceInsert(
        g.SequenceInsert(built, g.SequenceAt(rows, 0), -1), g.SequenceAt(rows, 2)
    )
    last = g.Sub(g.SequenceLength(chunks), 1)
    inner = helper.make_node("SequenceAt", [rows, g.name(1)], ["inner"])
    results = [
        g.Mul(g.SequenceAt(chunks, 0), g.Sigmoid(g.SequenceAt(chunks, np.int32(1)))),
        g.SequenceAt(g.Identity(chunks), last),
        g.ConcatFromSequence(g.SequenceErase(sized, 0), axis=2),
        g.ConcatFromSequence(grown, axis=-1, new_axis=1),
        g.ConcatFromSequence(g.SequenceErase(grown), axis=1),
        g.ConcatFromSequence(g.SequenceInsert(g.SequenceEmpty(), x, 0), axis=0),
        g.ConcatFromSequence(known, axis=0),
        g.SequenceAt(g.SplitToSequence(x, axis=3), 2),
        _branch(g, g.Less(g.ReduceMax(x, keepdims=0), 1.0), [inner]),
    ]
    assert_matches_reference(g.save(Path("net.onnx"), *results), board)


def test_a_loop_over_a_sequence():
    """As TorchScript writes `torch.stack([-row for row in x.unbind()])`."""
    g = OnnxGraph()
    rows = g.SplitToSequence(g.input(3, 2), keepdims=0)
    nodes = [
        helper.make_node("SequenceAt", [rows, "turn"], ["row"]),
        helper.make_node("Neg", ["row"], ["negated"]),
        helper.make_node("SequenceInsert", ["list", "negated"], ["longer"]),
        helper.make_node("Identity", ["on"], ["still_on"]),
    ]
    inputs = [
        helper.make_tensor_value_info("turn", TensorProto.INT64, []),
        helper.make_tensor_value_info("on", TensorProto.BOOL, []),
        helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None),
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, ("still_on", "longer", "row")))
    body = helper.make_graph(nodes, "body", inputs, outputs)
    grown, stack = g.Loop(g.SequenceLength(rows), True, g.SequenceEmpty(), body=body, outputs=2)
    result = g.ConcatFromSequence(grown, axis=1, new_axis=1)
    assert_matches_reference(g.save(Path("net.onnx"), result, stack))


def _sequence_input(g, parts):
    g.inputs.append(helper.make_tensor_sequence_value_info("given", TensorProto.FLOAT, [2]))
    return g.SequenceAt("given", 0)


def _carried(g, parts):
    values = [helper.make_empty_tensor_value_info(name) for name in ("turn", "on", "list")]
    body = helper.make_graph([], "body", values, values[1:])
    return g.SequenceAt(g.Loop(g.input(dtype="int64"), "", parts, body=body), 0)


def _chosen(g, parts):
    erase = helper.make_node("SequenceErase", [parts], ["fewer"])
    return g.SequenceAt(_branch(g, g.input(dtype="bool"), [erase]), 0)


REFUSED = {
    "its position is computed at run time": lambda g, s: g.SequenceAt(s, g.input(dtype="int64")),
    "the position 3 is outside its 3 tensors": lambda g, s: g.SequenceAt(s, 3),
    "input 1 ('x1') must be constant": lambda g, s: g.SequenceAt(
        g.SplitToSequence("x0", g.input(2, dtype="int64")), 0
    ),
    "the sizes [1, 1] do not make up the length 3": lambda g, s: g.SequenceAt(
        g.SplitToSequence("x0", [1, 1]), 0
    ),
    "the output 'SplitToSequence0_0' is a sequence": lambda g, s: s,
    "the input 'given' is a sequence": _sequence_input,
    "it works on a sequence, so its turns must be constant": _carried,
    "makes a sequence at run time": _chosen,
    "it cannot take the sequence": lambda g, s: g.Relu(s),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_is_not_settled_at_compile_time(reason):
    g = OnnxGraph()
    model = g.save(Path("net.onnx"), REFUSED[reason](g, g.SplitToSequence(g.input(3, 2))))
    assert reason in " ".join(microdeploy("compile", model, status=2).stderr.split())
