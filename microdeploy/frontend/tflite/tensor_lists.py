"""Finds where a converted loop writes one element of a list, as `return_sequences` does.

The converter spells it `concatenate(list[:i], element, list[i + 1:])`, whose slices change their
size with `i`, or as a DYNAMIC_UPDATE_SLICE at `(i, 0, ...)`. Either becomes a `STORE_ROW`.
"""

from collections import Counter
from dataclasses import replace

from microdeploy.frontend.tflite.reader import Operator, Subgraph, Tensor

# Not an operator of the schema. Its inputs are the list, the index and the element.
STORE_ROW = "_STORE_ROW"


def with_row_stores(graph: Subgraph) -> Subgraph:
    matcher = _Matcher(graph)
    operators = [matcher.row_store(operator) or operator for operator in graph.operators]
    return replace(graph, operators=tuple(op for op in operators if op not in matcher.replaced))


class _Matcher:
    def __init__(self, graph: Subgraph) -> None:
        self.producers, self.inputs_of = graph.producers, graph.inputs_of
        read = [*graph.outputs, *(t for op in graph.operators for t in op.inputs)]
        self.readers = Counter(tensor.index for tensor in read if tensor)
        self.replaced: list[Operator] = []

    def row_store(self, operator: Operator) -> Operator | None:
        if len(operator.inputs) != 3 or None in operator.inputs:
            return None
        first, element, last = (tensor for tensor in operator.inputs if tensor)
        if element.shape[:1] != (1,) or 0 in element.dynamic_axes:
            return None
        if operator.type == "DYNAMIC_UPDATE_SLICE" and element.shape[1:] == first.shape[1:]:
            index = self.leading_index(last, 0)
            stored = replace(operator, type=STORE_ROW, inputs=(first, index, element))
            return stored if index else None
        if operator.type != "CONCATENATION" or any(operator.options.values()):
            return None
        before, after = self.inputs_of(first, "SLICE", 3), self.inputs_of(last, "SLICE", 3)
        if not (before and after and before[0] is after[0]):
            return None
        index, following = self.leading_index(before[2], -1), self.leading_index(after[1], 0)
        terms = self.inputs_of(following, "ADD", 2)
        is_next = any(a is index and _is_all(b, 1) for a, b in zip(terms, terms[::-1], strict=True))
        is_private = self.readers[first.index] == self.readers[last.index] == 1
        if not (is_next and is_private and _is_all(before[1], 0) and _is_all(after[2], -1)):
            return None
        self.replaced += [self.producers[first.index], self.producers[last.index]]
        return replace(operator, type=STORE_ROW, inputs=(before[0], index, element))

    def leading_index(self, vector: Tensor, rest: int) -> Tensor | None:
        """The scalar `i`, if `vector` is `(i, rest, rest, ...)`."""
        parts = self.inputs_of(vector, "CONCATENATION", 2)
        if not (parts and _is_all(parts[1], rest) and parts[0].dtype == "int32"):
            return None
        head = parts[0]
        inputs = self.inputs_of(head, "RESHAPE", 2) or self.inputs_of(head, "EXPAND_DIMS", 2)
        return inputs[0] if inputs and head.shape == (1,) else None


def _is_all(tensor: Tensor, value: int) -> bool:
    return tensor.data is not None and bool((tensor.data == value).all())
