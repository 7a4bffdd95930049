"""What MLPerf Tiny's runner sends to each benchmark, and expects back."""

import math
from typing import Any

from microdeploy.errors import InputError
from microdeploy.metadata import Metadata
from microdeploy.project.boards import Board

ENERGY_BAUD = 9600
# The number of elements that the runner sends to each, and their type.
_BENCHMARKS = {
    "kws01": (49 * 10, "int8"),
    "ic01": (32 * 32 * 3, "uint8"),
    "vww01": (96 * 96 * 3, "uint8"),
    "ad01": (5 * 128, "float32"),
}


def template_values(metadata: Metadata, name: str | None) -> dict[str, Any]:
    """Without a name, the size of the input says which benchmark's data it takes, if any."""
    if len(metadata.inputs) != 1:
        raise InputError("MLPerf Tiny's runner sends one input, and this model has several.")
    source, result = metadata.inputs[0], metadata.outputs[0]
    elements = math.prod(source.shape)
    name = name or next((key for key, (size, _) in _BENCHMARKS.items() if size == elements), None)
    expected, sent_as = _BENCHMARKS[name] if name else (elements, source.dtype)
    if expected != elements:
        raise InputError(
            f"The runner sends {name} {expected:,} elements, and {metadata.name} takes "
            f"{elements:,}.",
            "Leave out --benchmark, and the size of the input chooses.",
        )
    if sent_as == source.dtype:
        loading = "raw"
    elif (sent_as, source.dtype) == ("uint8", "int8"):
        loading = "less_128"
    elif sent_as == "float32" and source.scale is not None:
        loading = "quantized"
    else:
        raise InputError(
            f"The runner sends {name} its input as {sent_as}, and {metadata.name} takes "
            f"{source.dtype}.",
            "Use a model with an int8 input.",
        )
    if name == "ad01" and math.prod(result.shape) != elements:
        raise InputError("ad01 needs a model whose output is as large as its input.")
    return {"benchmark": name or metadata.name, "loading": loading, "is_ad": name == "ad01"}


def check_energy_mode(board: Board, platform: str, app: str) -> None:
    if app != "mlperf-tiny":
        raise InputError("--energy is a mode of --app mlperf-tiny.")
    if board.platforms[platform].timestamp_pin is None:
        raise InputError(
            f"Energy mode marks time on a pin, and the file of {board.name} names none.",
            f"Extend the board in a file of your own, with timestamp_pin in [{platform}].",
        )
