"""What a plug-in declares, and what it answers."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from microdeploy.plugin.layers import Add, Conv, Dense, Layer, Operator, Pool, Shape, Softmax

_KINDS = (Conv, Dense, Pool, Add, Softmax)


@dataclass(frozen=True, kw_only=True)
class Target:
    """What the model is compiled for: the values of `--cpu` and `--optimize`."""

    cpu: str
    optimize: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """The body of a C function.

    Its parameters are `input` (`input0`, `input1`... if there are several), `output` (numbered
    likewise), each of `constants` by name, and `void *scratch` if it asks for any.
    """

    body: str
    # Each goes to flash in C order, aligned to a word.
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)
    scratch_bytes: int = 0
    # The output may overlap an input if it starts at least this many bytes below it.
    lead: int | None = None
    # An estimate for one call, for reports and for the planner's trade of time against RAM.
    cycles: int | None = None
    # For an `Operator` whose output shapes the file does not have right.
    output_shapes: Sequence[Shape] | None = None


Rule = Callable[..., Kernel | None]
Reference = Callable[..., np.ndarray | Sequence[np.ndarray]]
_Rule = TypeVar("_Rule", bound=Rule)
_OperatorRule = TypeVar("_OperatorRule", bound=Callable[[Target, Operator], Kernel | None])
_Reference = TypeVar("_Reference", bound=Reference)


class Plugin:
    """A plug-in's module has one of these, named `plugin`.

    `sources` are C files and headers that become part of every library that uses the plug-in.
    `depends_on` are other files that it reads. Both are relative to the module.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "0",
        sources: Iterable[str | os.PathLike[str]] = (),
        depends_on: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise ValueError(f"{name!r} is not a plug-in's name: use small letters, digits and _")
        self.name, self.version = name, str(version)
        self.sources, self.depends_on = _paths(sources), _paths(depends_on)
        self._patterns: list[tuple[tuple[type[Layer], ...], Rule]] = []
        self._operators: list[tuple[str, Rule]] = []
        self._references: dict[str, Reference] = {}

    def layers(self, *pattern: type[Layer]) -> Callable[[_Rule], _Rule]:
        """Offers `function(target, *layers)` each run of such layers, one feeding the next."""
        if not pattern or any(kind not in _KINDS for kind in pattern):
            kinds = ", ".join(kind.__name__ for kind in _KINDS)
            raise TypeError(f"layers() takes one or more of the classes {kinds}")

        def register(function: _Rule) -> _Rule:
            self._patterns.append((pattern, function))
            return function

        return register

    def operator(self, name: str) -> Callable[[_OperatorRule], _OperatorRule]:
        """Offers `function(target, operator)` each TensorFlow Lite operator of this name."""
        _require_name(name)

        def register(function: _OperatorRule) -> _OperatorRule:
            self._operators.append((name, function))
            return function

        return register

    def reference(self, name: str) -> Callable[[_Reference], _Reference]:
        """`function(operator, *inputs)` gives a custom operator's right outputs, for `validate`."""
        _require_name(name)

        def register(function: _Reference) -> _Reference:
            self._references[name] = function
            return function

        return register


def _require_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError('the decorator takes the operator\'s name, as in ("MyOperator")')


def _paths(items: Iterable[str | os.PathLike[str]]) -> tuple[Path, ...]:
    return tuple(map(Path, [items] if isinstance(items, str | os.PathLike) else items))
