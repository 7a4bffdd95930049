"""IF and WHILE."""

import numpy as np
import pytest

from kit.checks import microdeploy, validated
from kit.control_flow import below, if_else, ints, is_negative, less, while_loop
from kit.networks import Network
from kit.recurrent import handle
from kit.tflite_writer import options


def _concatenate(net, parts, shape):
    settings = options("ConcatenationOptions")
    return net.operator("CONCATENATION", parts, net.like(parts[0], shape), settings)


def _position(net, i, rest):
    return _concatenate(net, [net.reshape(i, [1]), ints(net, [rest, rest])], [3])


def _slice(net, x, begin, size):
    part = net.tensor((1, 1, 1), x.dtype, shapeSignature=[-1, -1, -1])
    return net.operator("SLICE", [x, begin, size], part)


def _recurrent_network(path, length, spelling):
    """As the converter writes a Keras layer with `return_sequences`."""

    def step(net, i, results, hidden, inputs):
        following = net.add(i, ints(net, 1))
        row = net.operator(
            "GATHER", [inputs, i], net.like(inputs, (1, 4)), options("GatherOptions")
        )
        total = net.add(net.dense(row, 3), net.dense(hidden, 3))
        hidden = net.operator("TANH", [total], net.like(total))
        element = net.reshape(hidden, (1, 1, 3))
        if spelling == "slices":
            before = _slice(net, results, ints(net, [0, 0, 0]), _position(net, i, -1))
            after = _slice(net, results, _position(net, following, 0), ints(net, [-1, -1, -1]))
            results = _concatenate(net, [before, element, after], results.shape)
        else:
            operands = [results, element, _position(net, i, 0)]
            results = net.operator("DYNAMIC_UPDATE_SLICE", operands, net.like(results))
        return following, results, hidden, inputs

    net = Network()
    zeros = [net.constant(np.zeros(shape, np.float32)) for shape in ((length, 1, 3), (1, 3))]
    initial = [ints(net, 0), *zeros, net.image((length, 1, 4), "float32")]
    return net.save(path, *while_loop(net, initial, below(length), step)[1:3])


@pytest.mark.parametrize("spelling", ["slices", "update"])
def test_a_recurrent_layer_stays_a_loop_and_writes_its_list_in_place(spelling, tmp_path):
    _, metadata = validated(_recurrent_network(tmp_path / "rnn.tflite", 100, spelling))
    assert len(metadata["functions"]) < 20
    assert sum(function["macs"] for function in metadata["functions"]) == 100 * (4 + 3) * 3
    assert metadata["memory"]["ram_bytes"] < 100 * (4 + 3) * 4 + 200


def test_the_data_decide_turns_and_branches(tmp_path):
    def turn(net, x, a, b):
        flag = less(net, x, net.constant(np.float32([0.3])))
        a, b = if_else(
            net, flag, [a, b], lambda n, p, q: (n.dense(q, 6), p), lambda n, p, q: (p, p)
        )
        return net.add(x, net.constant(np.float32([0.25]))), b, net.add(a, b)

    def condition(net, x, *_):
        return [less(net, x, net.constant(np.float32([0.6])))]

    net = Network()
    initial = [net.image(shape, "float32") for shape in ((1,), (1, 6), (1, 6))]
    results = while_loop(net, initial, condition, turn)
    model = net.save(tmp_path / "nested.tflite", *results, net.add(initial[1], results[2]))
    validated(model, "host", "--samples", 30)


def test_loops_nest_and_write_variables(tmp_path):
    def accumulate(net, x):
        total = net.operator("READ_VARIABLE", [handle(net, "total")], net.like(x))
        net.operator("ASSIGN_VARIABLE", [handle(net, "total"), net.add(total, x)], [])
        return [net.add(x, x)]

    def inner(net, j, x):
        (x,) = if_else(net, is_negative(net, x), [x], accumulate, lambda n, v: [n.dense(v, 1)])
        return net.add(j, ints(net, 1)), x

    def outer(net, i, x):
        return net.add(i, ints(net, 1)), while_loop(net, [ints(net, 0), x], below(2), inner)[1]

    net = Network()
    init = Network(parent=net)
    init.operator("ASSIGN_VARIABLE", [handle(init, "total"), init.constant(np.float32([[2]]))], [])
    net.operator("CALL_ONCE", [], [], options("CallOnceOptions", initSubgraphIndex=init.index))
    _, x = while_loop(net, [ints(net, 0), net.image((1, 1), "float32")], below(3), outer)
    total = net.operator("READ_VARIABLE", [handle(net, "total")], net.like(x))
    validated(net.save(tmp_path / "variables.tflite", x, total))


def _growing(net, i, x):
    grown = _concatenate(net, [x, net.add(x, x)], x.shape)
    for tensor in (x, grown):
        net.graph.tensors[tensor.index].shapeSignature = [-1]
    return net.add(i, ints(net, 1)), grown


def test_shapes_that_follow_a_constant_counter_are_unrolled(tmp_path):
    net = Network()
    _, x = while_loop(net, [ints(net, 0), net.image((2,), "float32")], below(3), _growing)
    _, metadata = validated(net.save(tmp_path / "growing.tflite", x))
    assert metadata["outputs"][0]["shape"] == [16]


def test_shapes_that_follow_the_data_are_refused(tmp_path):
    net = Network()
    _, x = while_loop(net, [net.input((), "int32"), net.image((2,), "float32")], below(3), _growing)
    result = microdeploy("compile", net.save(tmp_path / "growing.tflite", x), status=2)
    assert "#0 WHILE" in result.stderr
    assert "a shape depends on the data" in result.stderr
    assert "float32[2] to float32[4]" in result.stderr


def test_a_refusal_inside_a_loop_names_its_subgraph(tmp_path):
    def turn(net, i, x):
        return net.add(i, ints(net, 1)), net.operator("Mystery", [x], net.like(x))

    net = Network()
    _, x = while_loop(net, [ints(net, 0), net.image((2,), "float32")], below(3), turn)
    result = microdeploy("compile", net.save(tmp_path / "custom.tflite", x), status=2)
    assert "1 operator cannot" in result.stderr
    assert "#1 of subgraph 2 CUSTOM:Mystery" in result.stderr


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    net = Network()
    flag = net.input((), "bool")
    inner = Network(parent=net)
    for graph, source in ((net, flag), (inner, inner.input((), "bool"))):
        settings = options("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1)
        result = graph.operator("IF", [source, source], graph.like(source), settings)
        graph.returns(result)
    model = net.save(tmp_path / "recursive.tflite", result)
    assert "recursive" in microdeploy("compile", model, status=2).stderr


def test_a_loop_whose_argument_is_a_variable_is_refused(tmp_path):
    net = Network()
    results = while_loop(net, [net.input((1,), "int32")], below([3]), lambda _, i: [i])
    net.model.subgraphs[2].tensors[0].isVariable = True
    said = microdeploy("compile", net.save(tmp_path / "net.tflite", *results), status=2).stderr
    assert "is marked as a variable too" in said
