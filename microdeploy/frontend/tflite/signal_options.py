"""What the converters of TFLite Micro's signal operators check alike."""

from collections.abc import Callable, Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from microdeploy.frontend.tflite.reader import Operator
from microdeploy.frontend.tflite.registry import Convert, Node, converts, require
from microdeploy.ops.graph import Value, shape_of
from microdeploy.plugin.loaded import decoded_options

LARGEST = 2**31 - 1
FLAG, COUNT, AMOUNT, SHIFT = (0, 1), (1, LARGEST), (0, LARGEST), (0, 31)


def converts_signal(
    name: str, dtypes: Sequence[str], inputs: int = 1, note: str = ""
) -> Callable[[Convert], Convert]:
    """As `converts`, for `SignalNAME`, with the checks that each of them needs."""

    def register(convert: Convert) -> Convert:
        def checked(node: Node) -> list[Value]:
            require(len(node.values) == inputs, f"it takes {inputs} input{'s' * (inputs > 1)}")
            require(node.shape(0), "its input must not be a scalar")
            require(0 not in node.shape(0), "its input is empty")
            results = convert(node)
            results = results if isinstance(results, list) else [results]
            # TFLite Micro goes by the stored shapes, so one that differs would change its result.
            pairs = zip(node.operator.outputs, map(shape_of, results), strict=False)
            for tensor, shape in pairs if node.shape(0) == node.tensor(0).shape else ():
                reason = f"'{tensor.name}' is declared as {list(tensor.shape)}"
                require(tensor.shape == shape, f"{reason}, and its options give {list(shape)}")
            return results

        return converts(f"CUSTOM:Signal{name}", dtypes=dtypes, note=note)(checked)

    return register


def options_of(operator: Operator, **ranges: tuple[int, int]) -> list[int]:
    """The options in the order of `ranges`, which gives the least and the most of each.

    TFLite Micro finds them by their places in the alphabet, so there must be no more and no fewer.
    """
    found = decoded_options(operator.custom_options)
    for name, (least, most) in ranges.items():
        require(name in found, f"its option {name} is missing")
        value: Any = found[name]
        require(isinstance(value, int), f"its {name} is no integer")
        reason = f"its {name} is {value:,}, and must be from {least:,} to {most:,}"
        require(least <= value <= most, reason)
    for name in sorted(found.keys() - ranges.keys()):
        require(False, f"its option {name[:40]!r} is not supported")
    return [int(found[name]) for name in ranges]


def typed_option(operator: Operator, **limits: tuple[int, int]) -> int:
    """The one option of an operator that also names the type of its input, as `T`."""
    code, value = options_of(operator, T=AMOUNT, **limits)
    dtype = operator.inputs[0].dtype if operator.inputs and operator.inputs[0] else ""
    wanted = getattr(schema.TensorType, dtype.upper(), None)
    require(code == wanted, f"its option T is {code}, and must be {wanted} for {dtype}")
    return value


def vector_length(node: Node, position: int, dtype: str) -> int:
    shape = node.shape(position)
    fits = node.tensor(position).dtype == dtype and len(shape) == 1 and shape[0] > 0
    require(fits, f"input {position} must be a vector of {dtype}")
    return shape[0]
