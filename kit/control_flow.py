"""IF and WHILE, for a `Network`. A function of a graph and its inputs stands for a subgraph."""

import numpy as np

from kit.networks import Network
from kit.tflite_writer import options


def ints(net, values):
    return net.constant(np.array(values, np.int32))


def _subgraph(net, arguments, build):
    inner = Network(len(net.model.subgraphs), parent=net)
    inner.returns(*build(inner, *(inner.input(x.shape, x.dtype) for x in arguments)))
    return inner.index


def while_loop(net, initial, condition, body):
    settings = options(
        "WhileOptions",
        condSubgraphIndex=_subgraph(net, initial, condition),
        bodySubgraphIndex=_subgraph(net, initial, body),
    )
    return net.operator("WHILE", initial, [net.like(x) for x in initial], settings)


def if_else(net, flag, arguments, if_true, if_false):
    settings = options(
        "IfOptions",
        thenSubgraphIndex=_subgraph(net, arguments, if_true),
        elseSubgraphIndex=_subgraph(net, arguments, if_false),
    )
    return net.operator("IF", [flag, *arguments], [net.like(x) for x in arguments], settings)


def less(net, a, b):
    return net.operator("LESS", [a, b], net.tensor(a.shape, "bool"))


def below(limit):
    return lambda net, i, *_: [less(net, i, ints(net, limit))]


def is_negative(net, x):
    return less(net, x, net.constant(np.zeros(x.shape, np.float32)))
