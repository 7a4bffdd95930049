"""Runs one of TVM's PyTorch converters on one call, and checks what it made."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from microdeploy.frontend.onnx.alignment import aligned
from microdeploy.frontend.onnx.node import Node
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tensors import Tensor
from microdeploy.frontend.onnx.tvm_converters import computed_by_tvm, emit_checked
from microdeploy.frontend.torch.calls import Call

_AGREEING_FORMS: set[str] = set()


@cache
def _importer() -> Any:
    return ExportedProgramImporter()


def through_tvm(call: Call) -> None:
    fx_node, importer = call.node, _importer()
    fx_node.args, fx_node.kwargs = call.literal(fx_node.args), call.literal(fx_node.kwargs)
    sources, tags = fx_node.all_input_nodes, getattr(fx_node.target, "tags", ())
    expected = call.result if isinstance(call.result, tuple | list) else [call.result]

    def convert(blocks: relax.BlockBuilder, inputs: list[Any]) -> Any:
        importer.block_builder, importer.env = blocks, dict(zip(sources, inputs, strict=True))
        # The file's own shapes may be symbolic.
        for each in (*sources, fx_node):
            each.meta["val"] = each.meta["tensor_meta"] = call.examples[each]
        return importer.convert_map[fx_node.target.__name__](fx_node)

    def run(node: Node) -> list[Tensor]:
        is_random = torch.Tag.nondeterministic_seeded in tags
        require(not is_random, "it draws random numbers: call .eval() before exporting")
        require(fx_node.target.__name__ in importer.convert_map, "not supported")
        if str(fx_node.target).startswith(("aten.index.", "aten.index_put")):
            # TVM would read or write wherever they say.
            is_fixed = all(item is None or item.name not in call.varying for item in call[1])
            require(is_fixed, "these indices must be constant")
        tensors, restore = [node.tensor(at) for at in range(node.count)], lambda same: same
        if torch.Tag.pointwise in tags and len(expected) == 1:
            tensors, restore = aligned(tensors)
        values = emit_checked(node.graph, convert, [tensor.read(node.graph) for tensor in tensors])
        results = [restore(Tensor.of(value)) for value in values]
        for position, (result, example) in enumerate(zip(results, expected, strict=False)):
            agrees = result.shape == example.shape and f"torch.{result.dtype}" == str(example.dtype)
            reason = "TVM's importer gives it another shape or type than PyTorch does"
            require(agrees or not node.is_read(position), reason)
        # TVM ignores some arguments without a word, so each form of call is tried once.
        form = str((fx_node.target, torch.fx.node.map_arg((fx_node.args, fx_node.kwargs), type)))
        if form not in _AGREEING_FORMS:
            arrays = [np.asarray(call.examples[source]) for source in sources]
            pairs = zip(computed_by_tvm(convert, arrays), expected, strict=False)
            for at, pair in enumerate(pairs):
                reason = "TVM's importer gives it other values than PyTorch does"
                require(not node.is_read(at) or _is_close(*pair), reason)
            _AGREEING_FORMS.add(form)
        return results

    call.add(str(fx_node.target), *sources, outputs=call.outputs)
    call.operations[-1] = replace(call.operations[-1], convert=run)


def _is_close(actual: np.ndarray | None, example: Any) -> bool:
    """Loosely: this looks for another formula, and `validate` for the last digits."""
    if actual is None:
        return True
    ours, theirs = actual.astype(np.float64), example.numpy().astype(np.float64)
    is_finite = np.isfinite(theirs)
    margin = 1e-3 * np.abs(theirs[is_finite]).max(initial=0) + 1e-5
    return bool(np.all(np.abs(ours[is_finite] - theirs[is_finite]) <= margin))
