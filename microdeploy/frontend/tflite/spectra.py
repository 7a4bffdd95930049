"""Finds `abs(rfft(x))`, as in a spectrogram, so that no tensor has to hold complex numbers."""

from dataclasses import replace

from microdeploy.frontend.tflite.reader import Operator, Subgraph, Tensor

# These need nothing of a complex number but its magnitude.
_PASSING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "SHAPE", "COMPLEX_ABS")


def with_real_spectra(graph: Subgraph) -> Subgraph:
    """Declares as float32 each spectrum that is only ever read for its magnitude."""
    real: dict[Tensor | None, Tensor] = {}
    for operator in graph.operators:
        if operator.type == "RFFT2D":
            tensors = _carriers(graph, operator)
            real |= {tensor: replace(tensor, dtype="float32") for tensor in tensors}
    if not real:
        return graph

    def retyped(operator: Operator) -> Operator:
        inputs = tuple(real.get(tensor, tensor) for tensor in operator.inputs)
        outputs = tuple(real.get(tensor, tensor) for tensor in operator.outputs)
        return replace(operator, inputs=inputs, outputs=outputs)

    return replace(graph, operators=tuple(map(retyped, graph.operators)))


def _carriers(graph: Subgraph, transform: Operator) -> set[Tensor]:
    """The tensors that hold a transform's result. None of them, if anything needs its phase."""
    found = set(transform.outputs)
    for operator in graph.operators:
        if not found.isdisjoint(operator.inputs):
            if operator.type not in _PASSING:
                return set()
            found.update(tensor for tensor in operator.outputs if tensor.dtype == "complex64")
    return found if found.isdisjoint(graph.outputs) else set()
