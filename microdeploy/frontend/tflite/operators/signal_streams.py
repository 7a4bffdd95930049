"""TFLite Micro's signal operators that keep samples from one run for the next."""

import math
from typing import Any

import numpy as np
from tvm import relax

from microdeploy.frontend.tflite.hidden_states import HiddenStates, keeps
from microdeploy.frontend.tflite.reader import Operator
from microdeploy.frontend.tflite.registry import Node, require
from microdeploy.frontend.tflite.signal_options import (
    AMOUNT,
    COUNT,
    FLAG,
    converts_signal,
    options_of,
    typed_option,
    vector_length,
)
from microdeploy.ops.elements import Element, equal, minimum, where
from microdeploy.ops.formulas import Index, broadcast, generate
from microdeploy.ops.graph import GraphBuilder, Value, constant, shape_of
from microdeploy.ops.signal import OverlapAdd
from microdeploy.program import Shape

_States = dict[str, tuple[Shape, str]]


def _columns(graph: GraphBuilder, rows: Value, start: int, count: int) -> Value:
    if count == shape_of(rows)[1]:
        return rows
    return graph.emit(relax.op.strided_slice(rows, [1], [start], [start + count]))


def _kept(graph: GraphBuilder, rows: Value, start: int) -> Value:
    """The rows' ends, for a state. Under the operator's name, they may pass for its result."""
    return _columns(GraphBuilder(graph.blocks), rows, start, shape_of(rows)[1] - start)


def _after_the_past(node: Node, states: HiddenStates) -> Value:
    """Each row of the input behind the samples kept of it. The newest take their place."""
    graph, (*outer, count) = node.graph, node.shape(0)
    rows = graph.reshape(node.value(0), (math.prod(outer), count))
    if "past" in states:
        rows = graph.emit(relax.op.concat([states["past"], rows], 1))
        states["past"] = _kept(graph, rows, count)
    return rows


@keeps("CUSTOM:SignalDelay")
def _delayed(operator: Operator, shape: Shape) -> _States:
    (length,) = options_of(operator, delay_length=AMOUNT)
    return {"past": ((math.prod(shape[:-1]), length), "int16")}


@converts_signal("Delay", ("int16",))
def delay(node: Node) -> Value:
    rows, shape = _after_the_past(node, HiddenStates(node)), node.shape(0)
    return node.graph.reshape(_columns(node.graph, rows, 0, shape[-1]), shape)


def _framing(operator: Operator) -> tuple[int, int, int]:
    """The size of a frame, the step between frames, and the steps before the first is whole."""
    size, step, prefill = options_of(operator, frame_size=COUNT, frame_step=COUNT, prefill=FLAG)
    require(step <= size or not prefill, "with prefill, its frame_step exceeds its frame_size")
    return size, step, 0 if prefill else (size - 1) // step


@keeps("CUSTOM:SignalFramer")
def _framed(operator: Operator, shape: Shape) -> _States:
    size, step, lag = _framing(operator)
    past = lag * step if lag else max(size - step, 0)
    return {"past": ((math.prod(shape[:-1]), past), "int16"), "steps": ((min(lag, 1),), "int32")}


@converts_signal("Framer", ("int16",), note="Frames that are not whole yet are 0.")
def framer(node: Node) -> list[Value]:
    (size, step, lag), graph = _framing(node.operator), node.graph
    *outer, count = node.shape(0)
    frames, rest = divmod(count, step)
    require(not rest, f"its frame_step is {step:,}, which does not divide its {count:,} samples")
    states = HiddenStates(node)
    rows = _after_the_past(node, states)

    def element(index: Index, read: Any, steps: Any = None) -> Element:
        row, frame, at = index
        sample = read(row, frame * step + at)
        return where(steps(0) + frame >= lag, sample, 0) if lag else sample

    steps = [states["steps"]] if lag else []
    if frames == 1 and not lag:
        result = _columns(graph, rows, 0, size)
    else:
        result = generate(graph, "frames", (math.prod(outer), frames, size), element, rows, *steps)
    is_valid = constant(np.array(True))
    if lag:
        is_valid = generate(graph, "is_valid", (), lambda _, taken: taken(0) >= lag, *steps)
        states["steps"] = broadcast(graph, "count", lambda n: minimum(n + frames, lag), steps)
    return [graph.reshape(result, (*outer, frames, size)), is_valid]


def _stacking(operator: Operator, shape: Shape) -> tuple[int, int, int]:
    """The frames in a stack, those that the first stack waits for, and the step between stacks."""
    channels, left, right, step = options_of(
        operator,
        num_channels=COUNT,
        stacker_left_context=AMOUNT,
        stacker_right_context=AMOUNT,
        stacker_step=COUNT,
    )
    require(
        shape == (channels,), f"its num_channels is {channels:,}, and its input is {list(shape)}"
    )
    frames = left + right + 1
    require(step <= frames, f"its stacker_step is {step:,}, and it stacks only {frames:,} frames")
    return frames, right + 1, step


@keeps("CUSTOM:SignalStacker")
def _stacked(operator: Operator, shape: Shape) -> _States:
    frames, wait, step = _stacking(operator, shape)
    return {
        "past": ((1, (frames - 1) * shape[0]), "int16"),
        "held": ((1, frames * shape[0] * (wait > 1 or step > 1)), "int16"),
        # The frames until the next stack is whole. It is 0 before the first of all.
        "wait": ((), "int32"),
    }


@converts_signal(
    "Stacker", ("int16",), note="Between whole stacks it repeats the last, at first 0."
)
def stacker(node: Node) -> list[Value]:
    channels, graph = vector_length(node, 0, "int16"), node.graph
    frames, first_wait, step = _stacking(node.operator, (channels,))
    states = HiddenStates(node)
    if frames == 1:
        return [node.value(0), constant(np.array(True))]
    wait = states["wait"]

    def element(index: Index, past: Any, new: Any, waited: Any) -> Element:
        """The first frame of all also stands for those before it."""
        frame, channel = index
        older = where(equal(waited(), 0), new(channel), past(0, frame * channels + channel))
        return where(frame < frames - 1, older, new(channel))

    stack = generate(
        graph, "stack", (frames, channels), element, states["past"], node.value(0), wait
    )
    stack = graph.reshape(stack, (1, frames * channels))
    states["past"] = _kept(graph, stack, channels)
    due = broadcast(graph, "wait", lambda n: where(equal(n, 0), np.int32(first_wait), n), [wait])
    is_valid = broadcast(graph, "is_valid", lambda n: equal(n, 1), [due])
    states["wait"] = broadcast(graph, "count", lambda n: where(n > 1, n - 1, np.int32(step)), [due])
    if "held" in states:
        stack = states["held"] = broadcast(graph, "hold", where, [is_valid, stack, states["held"]])
    return [graph.reshape(stack, (frames * channels,)), is_valid]


def _overlap_step(operator: Operator, shape: Shape) -> int:
    require(len(shape) > 1, "its input must have an axis of frames and one of samples")
    return typed_option(operator, frame_step=(1, shape[-1]))


@keeps("CUSTOM:SignalOverlapAdd")
def _overlapping(operator: Operator, shape: Shape) -> _States:
    dtype = operator.inputs[0].dtype if operator.inputs[0] else ""
    require(dtype in ("int16", "float32"), f"its input is {dtype}")
    rest = shape[-1] - _overlap_step(operator, shape)
    return {"rest": ((math.prod(shape[:-2]), rest), dtype)}


@converts_signal("OverlapAdd", ("int16", "float32"))
def overlap_add(node: Node) -> Value:
    shape, graph, states = node.shape(0), node.graph, HiddenStates(node)
    step = _overlap_step(node.operator, shape)
    sums, count = node.value(0), shape[-2] * step
    if "rest" in states:
        layer = OverlapAdd(input_shape=shape, dtype=node.tensor(0).dtype, step=step)
        whole = layer.emit(graph, sums, states["rest"])
        states["rest"] = _kept(graph, whole, count)
        sums = _columns(graph, whole, 0, count)
    return graph.reshape(sums, (*shape[:-2], count))
