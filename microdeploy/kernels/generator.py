"""A way to turn a layer into a tuned kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from microdeploy.kernels.legacy import Kernel
from microdeploy.ops.layer import Layer
from microdeploy.options import CompileOptions


@dataclass(frozen=True)
class Generator:
    layer_type: type[Layer]
    applies: Callable[[Any, CompileOptions], bool]
    generate: Callable[[Any, CompileOptions], Kernel]
