"""The table of supported operators, from the converters' own registries."""

from dataclasses import dataclass

from microdeploy.frontend.onnx import operators as _onnx_operators  # noqa: F401
from microdeploy.frontend.onnx.walk import supported_types
from microdeploy.frontend.tflite import operators as _tflite_operators  # noqa: F401
from microdeploy.frontend.tflite.registry import ADAPTERS, CONVERTERS


@dataclass(frozen=True)
class Support:
    format: str
    name: str
    # Those of the first input, and then other quantisations. ONNX converters declare none.
    types: tuple[str, ...] = ()
    note: str = ""


def supported_operators() -> list[Support]:
    tflite = [_tflite_row(name) for name in sorted(CONVERTERS) if not name.startswith("_")]
    return [*tflite, *(Support("onnx", name) for name in sorted(supported_types()))]


def _tflite_row(name: str) -> Support:
    converter = CONVERTERS[name]
    kinds = sorted((adapter.kind for adapter in ADAPTERS if name in adapter.types), reverse=True)
    types = tuple(dict.fromkeys([*(converter.dtypes or ["any"]), *kinds]))
    return Support(
        "tflite", name, types[:1] if types == ("any", "uint8") else types, converter.note
    )


def as_markdown(rows: list[Support]) -> str:
    """The table of TensorFlow Lite operators in `docs/operators.md`."""
    lines = [
        f"| `{r.name}` | {', '.join(r.types)} | {r.note} |" for r in rows if r.format == "tflite"
    ]
    return "\n".join(["| Operator | Types | Notes |", "| --- | --- | --- |", *lines])
