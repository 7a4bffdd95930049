"""The outcome of `validate --per-layer`, for people."""

from itertools import takewhile

from microdeploy.metadata import Operator, labels
from microdeploy.report.tables import Block, Table
from microdeploy.validate.layers import LayerResult


def layer_blocks(layers: tuple[LayerResult, ...], first: LayerResult | None) -> list[Block]:
    rows = [
        [
            *(layer.function, labels(_operators(layer)), layer.verdict),
            f"{layer.difference.error:.3g}" if layer.difference else "",
        ]
        for layer in layers
    ]
    table = Table(("Function", "Source operators", "Verdict", "Largest difference"), rows)
    if first:
        return [table, _describe(first, layers)]
    checked = sum(layer.verdict == "agrees" for layer in layers)
    if not checked:
        return [table, "No function could be compared: the reference has no tensor for any."]
    rest = " The reference has no tensor for the others." * (checked < len(layers))
    return [table, f"{checked} of {len(layers)} functions were compared, and all agree.{rest}"]


def _operators(layer: LayerResult) -> list[Operator]:
    return [Operator(**op) for op in layer.source_ops]


def _describe(first: LayerResult, layers: tuple[LayerResult, ...]) -> str:
    worst = first.difference
    assert worst is not None
    sources = ", ".join(f"{op} '{op.name}'" for op in _operators(first))
    text = (
        f"The first function that differs is {first.function} ({sources}). In sample "
        f"{first.sample}, {worst.wrong_elements} of its elements differ; at {list(worst.index)} "
        f"the board has {worst.actual}, not {worst.expected}."
    )
    earlier = reversed(layers[: layers.index(first)])
    if unchecked := list(takewhile(lambda layer: layer.verdict == "unchecked", earlier)):
        names = ", ".join(layer.function for layer in reversed(unchecked))
        text += f" The cause may also lie in what ran unchecked before it: {names}."
    return text
