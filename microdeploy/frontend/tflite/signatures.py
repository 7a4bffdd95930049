"""Chooses which of a file's signatures is the model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from microdeploy.errors import DamagedModelError, InputError, suggestion
from microdeploy.frontend.tflite.reader import Operator, Signature, Subgraph, Tensor

_log = logging.getLogger(__name__)


def with_main(
    subgraphs: Sequence[Subgraph], signatures: Sequence[Signature], key: str | None
) -> tuple[Subgraph, ...]:
    """The signature's subgraph changes places with the first, and carries the signature's names.

    The others keep their numbers, and are emptied unless it runs them.
    """
    signature = _first(signatures) if key is None else _named(signatures, key)
    main = signature.subgraph if signature else 0
    if signature and main >= len(subgraphs):
        raise DamagedModelError(f"its signature '{key}' has subgraph {main}, which is out of range")
    swap = {0: main, main: 0}
    graphs = [Subgraph((), (), ())] * len(subgraphs)
    waiting, reached = [main], set()
    while waiting:
        number = waiting.pop()
        if number not in reached and 0 <= number < len(subgraphs):
            reached.add(number)
            operators = subgraphs[number].operators
            waiting += [callee for operator in operators for callee in operator.calls.values()]
            renumbered = tuple(_renumbered(operator, swap) for operator in operators)
            graphs[swap.get(number, number)] = replace(subgraphs[number], operators=renumbered)
    if signature:
        inputs = _renamed(graphs[0].inputs, signature.inputs)
        outputs = _renamed(graphs[0].outputs, signature.outputs)
        graphs[0] = replace(graphs[0], inputs=inputs, outputs=outputs)
    return tuple(graphs)


def _first(signatures: Sequence[Signature]) -> Signature | None:
    signature = next((each for each in signatures if each.subgraph == 0), None)
    if others := [repr(each.key) for each in signatures if each.subgraph]:
        _log.warning(
            "Only the model's first %s is compiled, and not %s. Choose with --signature NAME.",
            f"signature, {signature.key!r}," if signature else "subgraph",
            ", ".join(others),
        )
    return signature


def _named(signatures: Sequence[Signature], key: str) -> Signature:
    keys = [signature.key for signature in signatures]
    if key in keys:
        return signatures[keys.index(key)]
    listing = f"{suggestion(key, keys)}Its signatures are: {', '.join(keys)}."
    hint = listing if keys else "It has no signatures. Leave out --signature."
    raise InputError(f"it has no signature '{key}'.", hint)


def _renumbered(operator: Operator, swap: dict[int, int]) -> Operator:
    calls = {name: swap.get(number, number) for name, number in operator.calls.items()}
    return replace(operator, options=operator.options | calls) if calls else operator


def _renamed(tensors: tuple[Tensor, ...], names: dict[int, str]) -> tuple[Tensor, ...]:
    return tuple(replace(t, name=names.get(t.index) or t.name, stored_name=t.name) for t in tensors)
