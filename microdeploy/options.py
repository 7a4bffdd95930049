"""Everything besides the model that decides what the compiler writes."""

from dataclasses import dataclass
from typing import Literal

from microdeploy.cpus import Cpu

Optimize = Literal["speed", "ram", "flash"]


@dataclass(frozen=True)
class CompileOptions:
    name: str
    cpu: Cpu
    optimize: Optimize = "speed"
    input_shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    separate_io: bool = False
    # Whether operators that TVM lowers may share a function.
    fuse: bool = True
    max_ram: int | None = None
    max_flash: int | None = None
