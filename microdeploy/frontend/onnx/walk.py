"""Walks operators in order, and converts each in the first way that works."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from microdeploy.frontend.onnx import operators  # noqa: F401  (registers the converters)
from microdeploy.frontend.onnx.causes import cause_of, misfits
from microdeploy.frontend.onnx.halves import computed_type
from microdeploy.frontend.onnx.node import CONVERTERS, Item, Node, Scope
from microdeploy.frontend.onnx.operation import Operation, UnsupportedError, require
from microdeploy.frontend.onnx.quantized_operators import SPELLED_OUT, spelled_out
from microdeploy.frontend.onnx.rounding import rounded_early
from microdeploy.frontend.onnx.specification import definition, evaluate, inferred_types, schema_of
from microdeploy.frontend.onnx.tails import translate_with_lengths
from microdeploy.frontend.onnx.tensors import Known, Tensor
from microdeploy.frontend.onnx.tvm_converters import TVM_TYPES, through_tvm
from microdeploy.frontend.unexplained import log_failure
from microdeploy.model_files.limits import check_tensor
from microdeploy.ops.graph import constant_data
from microdeploy.program import C_TYPES

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")
_CONTROL = ("If", "Loop", "Scan")
_MAKING_SEQUENCES = ("SequenceConstruct", "SequenceEmpty", "SplitToSequence")
# Their converters take constants too, and keep them quantised.
_NOT_EVALUATED = """
    DequantizeLinear Dropout Flatten Identity Reshape Squeeze Transpose Unsqueeze Constant CastLike
"""


class Walk:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        scope.convert = self._inline
        # Why each source operator that failed did so.
        self.refusals: dict[int, str] = {}
        self._lost: set[str] = set()

    def run(self, operations: Sequence[Operation], outputs: Sequence[str]) -> None:
        """A refusal does not end the walk, so that one message can list them all."""
        for name in outputs:
            self.scope.readers[name].append(None)
        for operation in self._prepared(operations):
            try:
                if self._lost.isdisjoint(operation.reads):
                    self._convert(operation)
                    continue
                require(self._is_recognised(operation), "not supported")
            except UnsupportedError as error:
                self.refusals.setdefault(operation.source, str(error))
            self._lost.update(operation.outputs)

    def _prepared(self, operations: Sequence[Operation]) -> Iterator[Operation]:
        """Those that are needed. Constants come first, so that a layer sees how it is rounded."""
        readers, needed = self.scope.readers, []
        for operation in reversed([part for whole in operations for part in spelled_out(whole)]):
            if any(readers.get(name) for name in operation.outputs):
                needed.append(operation)
                for name in operation.reads:
                    readers[name].append(operation)
        later = []
        for operation in reversed(needed):
            items = map(self.scope.items.get, operation.reads)
            if all(isinstance(item, Known) for item in items):
                yield operation
            else:
                later.append(operation)
        yield from later

    def _is_recognised(self, operation: Operation) -> bool:
        schema = schema_of(Node(operation, self.scope))
        is_defined = schema and (schema.has_function or schema.has_context_dependent_function)
        has_converter = operation.type in supported_types()
        return bool(operation.convert or has_converter or is_defined)

    def _convert(self, operation: Operation) -> None:
        for name in filter(None, operation.inputs):
            is_written = name in self.scope.items or name in self.scope.sequences
            require(is_written, f"nothing writes its input '{name}'")
        require(not operation.type.startswith(_RANDOM), "random numbers are not supported")
        try:
            translate_with_lengths(Node(operation, self.scope), self._translate)
        except (UnsupportedError, MemoryError):
            raise
        except Exception as error:
            # Converters, TVM's most of all, raise anything for a node that they cannot take.
            log_failure(error)
            raise UnsupportedError(cause_of(Node(operation, self.scope), error)) from error

    def _translate(self, node: Node) -> None:
        operation, expected = node.operation, _expected(node)
        for dtype, shape in expected:
            check_tensor("its result", shape or (), np.dtype(dtype or "int8").itemsize)
        results = _without_code(node, expected)
        if results is None and (convert := operation.convert or CONVERTERS.get(operation.type)):
            results = convert(node)
        if results is None:
            try:
                results = _converted_by_tvm(node, expected)
            except Exception:
                if body := definition(node):
                    return self._inline(body)
                raise
        self._record(node, results if isinstance(results, list) else [results])

    def _inline(self, body: Sequence[Operation]) -> None:
        for operation in self._prepared(body):
            self._convert(operation)

    def _record(self, node: Node, results: list[Any]) -> None:
        given = {name: r for name, r in zip(node.outputs, results, strict=False) if r is not None}
        for position, name in enumerate(node.outputs):
            is_given = name in given or not node.is_read(position)
            require(is_given, f"its output {position} ('{name}') is not supported")
        self.scope.sequences.update({n: r for n, r in given.items() if isinstance(r, tuple)})
        items = {name: _as_item(r) for name, r in given.items() if not isinstance(r, tuple)}
        tensors = [item for item in items.values() if isinstance(item, Tensor)]
        for tensor in tensors:
            require(tensor.dtype in C_TYPES, f"the type {tensor.dtype} is not supported")
        for name, item in items.items():
            self.scope.items[name] = rounded_early(node, item) if isinstance(item, Tensor) else item
        read = map(self.scope.items.get, node.operation.inputs)
        reads_bytes = any(isinstance(item, Tensor) and item.is_8_bit for item in read)
        if reads_bytes and any(t.dtype == "float32" and not t.is_8_bit for t in tensors):
            self.scope.float_fallbacks.add(node.operation.source)


def supported_types() -> set[str]:
    return {*CONVERTERS, *TVM_TYPES, *SPELLED_OUT}


def _expected(node: Node) -> list[Any]:
    """The type and shape of each result, where ONNX tells. Raises if the node is malformed."""
    if node.operation.convert or node.type in _CONTROL:
        return []
    schema = schema_of(node)
    is_sequential = node.takes_sequence or node.type in _MAKING_SEQUENCES
    if schema and not is_sequential:
        return inferred_types(node)
    # Exporters use some operators ahead of the opset that brings them.
    is_standard = node.operation.follows_schema and onnx.defs.has(node.type)
    if is_standard and node.type in supported_types():
        misfit = next(misfits(node, schema or onnx.defs.get_schema(node.type)), "")
        require(not misfit, misfit)
    return []


def _without_code(node: Node, expected: Sequence[Any]) -> list[Any] | None:
    """The results, where they are empty or follow from constants."""
    if expected and all(shape is not None and 0 in shape for _, shape in expected):
        return [np.zeros(shape, dtype) for dtype, shape in expected]
    if expected and node.is_known(*range(node.count)) and node.type not in _NOT_EVALUATED.split():
        arrays = [item.array if isinstance(item, Known) else None for item in node.items]
        try:
            results = evaluate(node, arrays)
        except (ValueError, IndexError):
            # ONNX's interpreter checks nothing, and the converter can say what is wrong.
            return None
        return [
            r.astype(dtype or r.dtype) for r, (dtype, _) in zip(results, expected, strict=False)
        ]
    return None


def _converted_by_tvm(node: Node, expected: Sequence[Any]) -> list[Any]:
    require(node.type in TVM_TYPES, "not supported")
    values = [node.value(at) if node.has(at) else None for at in range(node.count)]
    results = [_as_item(result) for result in through_tvm(node, values)]
    for position, (item, (dtype, shape)) in enumerate(zip(results, expected, strict=False)):
        if node.is_read(position):
            is_typed = computed_type(dtype or item.dtype) == item.dtype
            agrees = is_typed and shape in (None, item.shape)
            require(agrees, "TVM's importer gives it another shape or type than ONNX defines")
    return results


def _as_item(result: Any) -> Item:
    if isinstance(result, Known | Tensor):
        return result
    if isinstance(result, np.ndarray | np.generic):
        return Known(np.asarray(result))
    array = constant_data(result)
    return Tensor.of(result) if array is None else Known(array)
