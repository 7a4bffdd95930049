"""Calls a plug-in's functions, and holds them to the interface."""

import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from microdeploy.errors import InputError
from microdeploy.names import is_keyword
from microdeploy.plugin.interface import Kernel, Plugin, Rule, Target
from microdeploy.plugin.layers import Layer, Operator
from microdeploy.program import C_TYPES, PluginCode, size_in_bytes

_PARAMETER = re.compile(r"(input|output)\d*|scratch")
# Offsets in the generated C are 32-bit.
_MOST_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Answer:
    """A kernel that has been checked, and who gave it."""

    plugin: str
    function: str
    kernel: Kernel


@dataclass(frozen=True)
class LoadedPlugin:
    """Its `repr` changes whenever its Python, its C or its version does."""

    name: str
    digest: str
    code: PluginCode = field(repr=False, compare=False)
    plugin: Plugin = field(repr=False, compare=False)
    # All that the digest was taken of.
    files: tuple[Path, ...] = field(repr=False, compare=False)

    @property
    def patterns(self) -> list[tuple[tuple[type[Layer], ...], Rule]]:
        return self.plugin._patterns

    def operator_rules(self, name: str) -> list[Rule]:
        return [rule for wanted, rule in self.plugin._operators if wanted == name]

    def has_reference(self, name: str) -> bool:
        return name in self.plugin._references

    def ask(
        self, rule: Rule, target: Target, subjects: Sequence[Layer | Operator], where: str
    ) -> Answer | None:
        function = getattr(rule, "__name__", "kernel")
        with blamed_on(self.name, f"in {function}() for {where}"):
            kernel = rule(target, *subjects)
        if kernel is None:
            return None
        if problem := _kernel_problem(kernel, subjects[-1]):
            raise InputError(
                f"The plug-in {self.name} gave a bad answer in {function}() for {where}: {problem}."
            )
        return Answer(self.name, function, kernel)

    def right_outputs(
        self, name: str, operator: Operator, inputs: Sequence[np.ndarray | None]
    ) -> list[np.ndarray]:
        with blamed_on(self.name, f"in its reference for {name}"):
            result: Any = self.plugin._references[name](operator, *inputs)
        arrays = list(result) if isinstance(result, list | tuple) else [result]
        wanted = [f"{tensor.dtype}{list(tensor.shape)}" for tensor in operator.outputs]
        found = [
            f"{a.dtype}{list(a.shape)}" if isinstance(a, np.ndarray | np.generic) else _kind(a)
            for a in arrays
        ]
        if found != wanted:
            raise InputError(
                f"The plug-in {self.name} gave a bad answer in its reference for {name}: "
                f"{', '.join(found) or 'nothing'}, where the operator has {', '.join(wanted)}."
            )
        return [np.array(array, order="C") for array in arrays]


@contextmanager
def blamed_on(plugin: str, when: str) -> Iterator[None]:
    """Also keeps what a plug-in prints out of a JSON document on standard output."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        ours = str(Path(__file__).parent)
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if not re.search(r"contextlib|importlib", f.filename)]
        first = next((frame for frame in theirs if not frame.filename.startswith(ours)), None)
        last = [frame for frame in theirs if first and frame.filename == first.filename][-1:]
        place = "".join(f"At {frame.filename}, line {frame.lineno}. " for frame in last)
        raise InputError(
            f"The plug-in {plugin} failed {when}: {type(error).__name__}: {str(error)[:300]}",
            f"{place}-v shows the traceback.",
        ) from error


def decoded_options(raw: bytes) -> dict[str, Any]:
    """TensorFlow writes a FlexBuffer map, but a custom operator's options may be any bytes."""
    try:
        root = flexbuffers.GetRoot(raw)
        return root.Value if root.IsMap else {}
    except Exception:
        return {}


def _kernel_problem(kernel: Any, last: Layer | Operator) -> str:
    if not isinstance(kernel, Kernel):
        return f"it returned {_kind(kernel)}, not a microdeploy.plugin.Kernel or None"
    if not isinstance(kernel.body, str) or not kernel.body.strip():
        return "`body` must be the text of C statements"
    for name in ("scratch_bytes", "lead", "cycles"):
        value = getattr(kernel, name)
        is_absent = value is None and name != "scratch_bytes"
        if not is_absent and not (_is_count(value) and (name == "cycles" or value <= _MOST_BYTES)):
            return f"`{name}` is {value!r}, which is not a count"
    if not isinstance(kernel.constants, Mapping):
        return "`constants` must map names to arrays"
    problems = [_constant_problem(*item) for item in kernel.constants.items()]
    return next(filter(None, [*problems, _shapes_problem(kernel.output_shapes, last)]), "")


def _constant_problem(name: Any, data: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        return f"the constant's name {name!r} is not a C identifier"
    if is_keyword(name) or _PARAMETER.fullmatch(name):
        return f"the constant's name '{name}' is taken by C or by a parameter"
    if not isinstance(data, np.ndarray):
        return f"the constant '{name}' is {_kind(data)}, not a NumPy array"
    if str(data.dtype) not in C_TYPES:
        return f"the constant '{name}' is {data.dtype}, not one of {', '.join(C_TYPES)}"
    return ""


def _shapes_problem(shapes: Any, last: Layer | Operator) -> str:
    if shapes is None:
        return ""
    if not isinstance(last, Operator):
        return "`output_shapes` is only for an Operator"
    if not isinstance(shapes, Sequence) or len(shapes) != len(last.outputs):
        return f"`output_shapes` must list {len(last.outputs)} shapes, one for each output"
    for shape, tensor in zip(shapes, last.outputs, strict=True):
        is_shape = isinstance(shape, Sequence) and all(map(_is_count, shape))
        if not is_shape or size_in_bytes(tuple(map(int, shape)), tensor.dtype) > _MOST_BYTES:
            return f"{shape!r} in `output_shapes` is not the shape of a tensor"
    return ""


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= 0)


def _kind(value: Any) -> str:
    return f"a value of type {type(value).__name__}"
