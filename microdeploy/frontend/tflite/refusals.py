"""Collects the operators that cannot be compiled, for one message that lists them all."""

from microdeploy.errors import RefusedOperatorsError
from microdeploy.frontend.tflite.reader import Operator

DEPENDS_ON_DATA = "a shape depends on the data"

_DATA_DEPENDENT = ("WHERE", "UNIQUE")
_CUT_OFF = "Replace it in the model, or cut the model there and do its work in your firmware."
# By the start of an operator's type. The first that matches wins.
_ADVICE = {
    "CUSTOM:ethos-u": (
        "This model was compiled by Vela for an Ethos-U NPU, and holds that NPU's commands in "
        "place of its layers. Use the .tflite file that was given to Vela."
    ),
    "CUSTOM:edgetpu": "This model was compiled for an Edge TPU. Use the original file.",
    "CUSTOM:FlexTensorList": (
        "TensorList operators come from a recurrent layer with an open batch or length. Give the "
        "Keras input a fixed shape and batch_size=1, and convert it again."
    ),
    "CUSTOM:Flex": "Flex operators need all of TensorFlow. Convert with TFLITE_BUILTINS alone.",
    "CUSTOM:Signal": (
        "Export it again with TFLite Micro's signal library. `microdeploy ops` lists the types "
        "and lengths that each signal operator takes."
    ),
    "CUSTOM:": (
        "A custom operator's code is not in the model file. Supply it with --plugin FILE.py. "
        f"Otherwise: {_CUT_OFF}"
    ),
    "": f"{_CUT_OFF} `microdeploy ops` lists the supported operators and types.",
}
_STATIC_SHAPES = (
    "All memory is planned at compile time. Give the tensor a fixed size, for example by "
    "masking in place of selecting, or cut the model there."
)


def missing_converter(operator: Operator) -> str:
    if operator.type in _DATA_DEPENDENT:
        return f"{DEPENDS_ON_DATA}: that of its output"
    return "a custom operator" if operator.type.startswith("CUSTOM:") else "not supported"


class Refusals:
    def __init__(self) -> None:
        # By subgraph and index.
        self.found: dict[tuple[int, int], tuple[Operator, str]] = {}

    def add(self, subgraph: int, operator: Operator, reason: str) -> None:
        self.found.setdefault((subgraph, operator.index), (operator, reason))

    def raise_any(self) -> None:
        if not self.found:
            return
        lines = [_line(place[0], *self.found[place]) for place in sorted(self.found)]
        count = "1 operator" if len(lines) == 1 else f"{len(lines)} operators"
        advice = dict.fromkeys(_advice(*item) for item in self.found.values())
        message = "\n".join([f"{count} cannot be compiled:", *lines])
        raise RefusedOperatorsError(message, "\n".join(advice), self.found)


def _line(subgraph: int, operator: Operator, reason: str) -> str:
    inputs = ", ".join(tensor.dtype for tensor in operator.inputs if tensor)
    outputs = ", ".join(tensor.dtype for tensor in operator.outputs)
    where = f" of subgraph {subgraph}" if subgraph else ""
    return (
        f"  #{operator.index}{where} {operator.type} '{operator.name}' "
        f"({inputs} -> {outputs}): {reason}"
    )


def _advice(operator: Operator, reason: str) -> str:
    if reason.startswith(DEPENDS_ON_DATA):
        return _STATIC_SHAPES
    return next(text for start, text in _ADVICE.items() if operator.type.startswith(start))
