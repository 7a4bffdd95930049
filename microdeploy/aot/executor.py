"""Walks the fused graph in order, giving each tensor a buffer and each layer a call."""

from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from microdeploy.aot.control_flow import ControlFlow
from microdeploy.aot.loop_kernel import loop_kernel
from microdeploy.aot.write_back import earliest_copy, written_in_place
from microdeploy.errors import InputError
from microdeploy.kernels import candidates
from microdeploy.kernels.copying import copy_kernel
from microdeploy.names import identifier, unique
from microdeploy.ops.control_flow import control_of
from microdeploy.ops.graph import Model, Sources, Value, constant_data, sources_of
from microdeploy.ops.layer import Layer, is_call_to, layer_of
from microdeploy.ops.supplied import Supplied
from microdeploy.ops.view import Excerpt, Join, View
from microdeploy.options import CompileOptions
from microdeploy.passes.fusion import LABELS, MACS, SOURCES
from microdeploy.passes.rewriting import bindings
from microdeploy.program import (
    Buffer,
    Call,
    Candidate,
    Constant,
    Operand,
    Program,
    Shape,
    Step,
    size_in_bytes,
)

# What a Relax value becomes: an operand, or a list of results for a tuple.
Result = Any


def build_program(
    model: Model,
    module: tvm.IRModule,
    options: CompileOptions,
    origins: dict[str, Any] | None = None,
) -> Program:
    """`module` has been through the passes. `origins` gets each call's layer or TIR function."""
    executor = _Executor(model, module, options)
    program = executor.run()
    if origins is not None:
        origins.update(executor.origins)
    return program


class _Executor:
    def __init__(self, model: Model, module: tvm.IRModule, options: CompileOptions) -> None:
        self.model, self.module, self.options = model, module, options
        self.buffers: list[Buffer] = []
        self.constants: dict[tuple[str, bytes], Constant] = {}
        self.steps: list[Step] = []
        self.names: set[str] = set()
        self.origins: dict[str, Any] = {}
        self.reasons = dict(model.elimination_reasons)
        self.control_flow = ControlFlow(self)

    def run(self) -> Program:
        model = self.model
        inputs = [self.new_tensor("input", port.shape, port.dtype) for port in model.inputs]
        states = [self.new_tensor("state", s.shape, str(s.dtype), s) for s in model.states]
        results = self.call_function(self.module["main"], [*inputs, *states])
        outputs = self.own_outputs(results[: len(model.outputs)], inputs, states)
        self.assign(states, results[len(model.outputs) :], 0, (*inputs, *outputs))
        traced = {op for step in self.steps if isinstance(step, Call) for op in step.source_ops}
        return Program(
            inputs=tuple(zip(model.inputs, inputs, strict=True)),
            outputs=tuple(zip(model.outputs, outputs, strict=True)),
            buffers=tuple(self.buffers),
            constants=tuple(self.constants.values()),
            steps=tuple(self.steps),
            eliminated_ops=tuple(
                (op, self.reasons.get(position, "folded at compile time, or never read"))
                for position, op in enumerate(model.source_ops)
                if op not in traced
            ),
        )

    def own_outputs(
        self, results: list[Operand], inputs: list[Operand], states: list[Operand]
    ) -> list[Operand]:
        """Outputs are the user's to read and write, so none may be a constant or a state."""
        foreign = {item.name for item in self.constants.values()} | {s.storage for s in states}
        if self.options.separate_io:
            foreign |= {operand.storage for operand in inputs}
        outputs = []
        for result in results:
            outputs.append(self.duplicate(result) if result.storage in foreign else result)
            if self.options.separate_io:
                foreign.add(result.storage)
        return outputs

    def call_function(self, function: Any, arguments: list[Operand]) -> Result:
        values = dict(zip(function.params, arguments, strict=True))
        for binding in bindings(function):
            values[binding.var] = self.evaluate(binding.value, values, sources_of(binding.var))
        return self.evaluate(function.body.body, values)

    def evaluate(self, value: Value, values: dict[Any, Result], sources: Sources = ()) -> Result:
        if isinstance(value, relax.Var):
            return values[value]
        if isinstance(value, tvm.ir.Tuple):
            return [self.evaluate(field, values) for field in value.fields]
        if isinstance(value, tvm.ir.TupleGetItem):
            return self.evaluate(value.tuple_value, values)[value.index]
        if (data := constant_data(value)) is not None:
            return self.constant(data)
        if found := layer_of(value):
            inputs = [self.evaluate(argument, values) for argument in found[1]]
            return self.call_layer(found[0], inputs, sources)
        if control_of(value):
            return self.control_flow.lower(value, self.evaluate(value.args[1], values), sources)
        if is_call_to(value, "relax.call_tir"):
            return self.call_loops(value, self.evaluate(value.args[1], values))
        what = value.op.name if isinstance(value, tvm.ir.Call) else type(value).__name__
        where = "".join(f" in #{op.index} {op.type}" for op in self.source_ops(sources))
        raise InputError(f"'{what}'{where} cannot be compiled ahead of time.")

    def call_layer(self, layer: Layer, inputs: list[Operand], sources: Sources) -> Result:
        if isinstance(layer, Supplied):
            kernel = layer.kernel(self.options)
            outputs = self.call(layer.label, [kernel], inputs, list(layer.results), sources)
            return outputs if len(outputs) > 1 else outputs[0]
        if isinstance(layer, Excerpt):
            skipped = size_in_bytes((layer.first_element,), layer.dtype)
            inputs = [replace(inputs[0], shape=layer.shape, offset=inputs[0].offset + skipped)]
        if isinstance(layer, Excerpt | Join):
            results = [(layer.shape, layer.dtype)]
            return self.call(layer.label, [copy_kernel(inputs)], inputs, results, sources, layer)[0]
        if isinstance(layer, View):
            self.reasons.update(dict.fromkeys(sources, "a view of the same bytes"))
            return replace(inputs[0], shape=layer.shape)
        kernels = candidates(layer, self.options.cpu)
        results = [(layer.output_shape, layer.output_dtype)]
        return self.call(layer.label, kernels, inputs, results, sources, layer)[0]

    def call_loops(self, call: Any, inputs: list[Operand]) -> Result:
        function = self.module[call.args[0]]
        is_tuple = isinstance(call.ty, tvm.ir.TupleType)
        types = call.ty.fields if is_tuple else [call.ty]
        results = [(tuple(int(n) for n in ty.shape), str(ty.dtype)) for ty in types]
        kernel = loop_kernel(function, len(inputs), self.options.cpu)
        kernel = replace(kernel, macs=int(function.attrs.get(MACS, 0)) or kernel.macs)
        label = "_".join(list(dict.fromkeys(map(str, function.attrs[LABELS])))[:3])
        outputs = self.call(
            label, [kernel], inputs, results, tuple(map(int, function.attrs[SOURCES])), function
        )
        return outputs if is_tuple else outputs[0]

    def call(
        self,
        label: str,
        kernels: list[Candidate],
        inputs: list[Operand],
        results: list[tuple[Shape, str]],
        sources: Sources,
        origin: Any = None,
    ) -> list[Operand]:
        source_ops = self.source_ops(sources)
        stem = identifier(label) + (f"_{source_ops[0].index}" if source_ops else "")
        name = unique(stem, self.names)
        outputs = [self.new_tensor(f"{name}_out", shape, dtype) for shape, dtype in results]
        self.origins[name] = origin
        call = Call(name, tuple(kernels), tuple(inputs), tuple(outputs), source_ops)
        if isinstance(origin, Layer):
            mask = getattr(origin, "channel_mask", ())
            call = replace(
                call, parameters=origin.parameters, channel_mask=mask, workload=origin.workload
            )
        self.steps.append(call)
        return outputs

    def source_ops(self, sources: Sources) -> tuple[Any, ...]:
        return tuple(self.model.source_ops[position] for position in sources)

    def assign(
        self,
        targets: list[Operand],
        values: list[Operand],
        start: int,
        ports: tuple[Operand, ...] = (),
    ) -> None:
        """Copy as if all at once and at the end: a value may be another of the targets.

        The steps from `start` on may be changed to that effect, but `ports` keep their buffers.
        """
        written = {target.storage for target in targets}
        pairs = [
            (target, self.duplicate(value) if value.storage in written else value)
            for target, value in zip(targets, values, strict=True)
            if (target.storage, target.offset) != (value.storage, value.offset)
        ]
        owners = [operand.storage for operand in (*ports, *(value for _, value in pairs))]
        for target, value in pairs:
            whole = Buffer(value.storage, target.bytes)
            is_free = whole in self.buffers and owners.count(value.storage) == 1
            if is_free and written_in_place(self.steps, start, target, value):
                self.buffers.remove(whole)
                continue
            place = earliest_copy(self.steps, start, target, value)
            self.copy(value, target)
            self.steps.insert(place, self.steps.pop())

    def duplicate(self, source: Operand) -> Operand:
        target = self.new_tensor("copied", source.shape, source.dtype)
        self.copy(source, target)
        return target

    def copy(self, source: Operand, target: Operand) -> None:
        known = self.constant_of(source)
        if known and not any(known.data.tobytes()):
            kernel = Candidate(
                "clear", lambda _: f"memset(output, 0, {source.bytes});", cycles=source.bytes
            )
            self.steps.append(Call(unique("clear", self.names), (kernel,), (), (target,), ()))
            return
        kernel = copy_kernel([source])
        self.steps.append(Call(unique("copy", self.names), (kernel,), (source,), (target,), ()))

    def constant_of(self, operand: Operand) -> Constant | None:
        return next((c for c in self.constants.values() if c.name == operand.storage), None)

    def new_tensor(
        self, stem: str, shape: Shape, dtype: str, initial: np.ndarray | None = None
    ) -> Operand:
        name = unique(stem, self.names)
        contents = None if initial is None else Constant(f"{name}_initial", initial)
        self.buffers.append(Buffer(name, size_in_bytes(shape, dtype), contents))
        return Operand(name, shape, dtype)

    def constant(self, data: np.ndarray) -> Operand:
        key = (str(data.dtype), data.tobytes())
        if key not in self.constants:
            self.constants[key] = Constant(unique("constant", self.names), data)
        return Operand(self.constants[key].name, data.shape, str(data.dtype))
