"""Offers the kernels of generators that write their text at once as candidates."""

import re
from dataclasses import dataclass
from typing import Literal

from microdeploy.program import Candidate, Constant, Routine, RowWindow, Scope


@dataclass(frozen=True)
class Support:
    symbol: str
    text: str
    language: Literal["c", "asm"] = "c"
    prototype: str = ""


@dataclass(frozen=True)
class Kernel:
    name: str
    body: str
    constants: tuple[Constant, ...] = ()
    support: tuple[Support, ...] = ()
    scratch_bytes: int = 0
    macs: int = 0
    cycles: int = 0
    call_cycles: int = 0
    window: RowWindow | None = None
    whole_inputs: frozenset[int] = frozenset()
    leads: tuple[int | None, ...] = ()
    streamed: "Kernel | None" = None
    accumulates: bool = False
    features: frozenset[str] = frozenset()
    uses_float: bool = False

    def lead(self, input_index: int) -> int | None:
        return self.leads[input_index] if input_index < len(self.leads) else None


def as_candidate(kernel: Kernel, *, needs_measuring: bool = False) -> Candidate:
    assembly = {item.symbol: item for item in kernel.support if item.language == "asm"}
    code = {item.text: 7 * item.text.count("\n") // 2 for item in assembly.values()}

    def render(scope: Scope) -> str:
        def symbol(match: re.Match[str]) -> str:
            if item := assembly.get(match[0]):
                result, parameters = item.prototype.removesuffix(");").split(f"{item.symbol}(")
                stem = re.sub(r"_[0-9a-f]{12}$", "", match[1])
                return scope.routine(Routine(stem, parameters, item.text, "", result.strip()))
            return scope.helper(f"old_{match[1]}" if "rescale" in match[1] else match[1])

        for constant in kernel.constants:
            scope.constant(constant)
        return re.sub(r"\bmd_(\w+)(?=\()", symbol, kernel.body)

    inputs = range(max(len(kernel.leads), 1) if kernel.window else 0)
    return Candidate(
        kernel.name,
        render,
        cycles=kernel.cycles,
        call_cycles=kernel.call_cycles,
        scratch_bytes=kernel.scratch_bytes,
        constant_bytes=sum(item.data.nbytes for item in kernel.constants),
        code_bytes={**code, kernel.body: len(kernel.body) // 3},
        windows=tuple(None if at in kernel.whole_inputs else kernel.window for at in inputs),
        leads=kernel.leads,
        macs=kernel.macs,
        features=kernel.features,
        uses_float=kernel.uses_float,
        accumulates=kernel.accumulates,
        streamed=as_candidate(kernel.streamed) if kernel.streamed else None,
        needs_measuring=needs_measuring,
    )
