"""Models that compile and build quickly, for tests of all that comes after the compiler."""

from kit.networks import Network
from kit.recurrent import handle


def dense_model(path, inputs=16, outputs=4, seed=0):
    net = Network(seed)
    return net.save(path, net.dense(net.image((1, inputs)), outputs))


def running_sum(path, size):
    """Its output is the sum of every input so far, so an input that runs twice always shows."""
    net = Network()
    x = net.image((1, size), "float32")
    variable = handle(net, "sum")
    before = net.operator("READ_VARIABLE", [variable], net.like(x))
    total = net.add(before, x)
    net.operator("ASSIGN_VARIABLE", [variable, total], [])
    return net.save(path, total)
