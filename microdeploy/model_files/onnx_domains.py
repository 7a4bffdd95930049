"""Each ONNX operator belongs to a domain, whose version the model must state."""

from collections.abc import Iterator
from typing import Any

import onnx

from microdeploy.errors import InputError
from microdeploy.model_files.onnx_checks import subgraphs

_OWN = "ai.onnx"


def settle_domains(model: onnx.ModelProto) -> None:
    """Spells ONNX's own domain as "", which alone its tools know, and refuses undeclared ones."""
    imported = _imports(model)
    strays = list(_strays(model.graph, imported, ""))
    for function in model.functions:
        function.domain = _plain(function.domain)
        place = f" in the function '{function.name}'"
        strays += _strays(function, imported | _imports(function), place)
    if strays:
        raise InputError(
            "\n".join(["these operators are of a domain that it does not import:", *strays]),
            "Export it again, or add the domain and its version to the model's opset_import. "
            "`microdeploy ops` lists the operators that compile.",
        )


def _plain(domain: str) -> str:
    return "" if domain == _OWN else domain


def _imports(owner: Any) -> set[str]:
    for entry in owner.opset_import:
        entry.domain = _plain(entry.domain)
    return {entry.domain for entry in owner.opset_import}


def _strays(body: Any, imported: set[str], place: str) -> Iterator[str]:
    for index, node in enumerate(body.node):
        node.domain = _plain(node.domain)
        label = f"#{index} {node.op_type} '{node.name or next(iter(node.output), '')}'{place}"
        if node.domain not in imported:
            yield f"  {label}: the domain '{node.domain or _OWN}'"
        for graph in subgraphs(node):
            yield from _strays(graph, imported, f" in {label}")
