"""The way from a convolution's sums to its outputs: bias, scale, zero point and clamp."""

import math
from dataclasses import replace

import numpy as np

from microdeploy.kernels.legacy import Kernel, Support
from microdeploy.kernels.portable.cores import Core, core_of
from microdeploy.kernels.portable.source import as_rows, geometry, template, with_numbers
from microdeploy.literals import HELPER_SUFFIXES, c_literal
from microdeploy.ops.conv import Conv
from microdeploy.ops.conv_ranges import accumulator_bound, with_tame_constant_channels
from microdeploy.ops.epilogue import Bias
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, Constant

# `md_rescale` multiplies a sum by four.
RESCALE_LIMIT = 2**29


def has_known_arithmetic(conv: Conv) -> bool:
    is_same = conv.dtype == conv.output_dtype and conv.dtype in ("int8", "int16")
    return conv.is_float or (is_same and conv.is_requantized and conv.weights.are("int8"))


def rescale_support(core: Core, rectifies: bool) -> Support:
    symbol = "md_rescale_relu" if rectifies else "md_rescale"
    return Support(symbol, template("rescale.c", symbol=symbol, isa=core.isa, rectifies=rectifies))


def clamped(value: str, limits: tuple[float, float], dtype: str = "float32") -> str:
    for limit, bound in zip(limits, ("max", "min"), strict=True):
        if math.isfinite(limit):
            value = f"md_{bound}_{HELPER_SUFFIXES[dtype]}({value}, {c_literal(limit, dtype)})"
    return value


class Scaling:
    """Writes a layer's last step for the templates, and completes their kernels."""

    def __init__(self, conv: Conv, options: CompileOptions) -> None:
        self.options, self.core = options, core_of(options.cpu)
        self.conv = conv = with_tame_constant_channels(conv) if conv.is_int8 else conv
        self.is_float = conv.dtype == "float32"
        self.is_fast = self.is_uniform = self.rectifies = self.rounds_once = False
        if self.is_float:
            return
        multipliers, shifts = conv.requantization
        # With a 64-bit bias, the reference cuts the multiplier to 16 bits and rounds only once.
        self.rounds_once = conv.bias.dtype == np.int64
        least_shift, limit = (2, 2**31) if self.rounds_once else (1, RESCALE_LIMIT)
        self.is_fast = bool(
            least_shift <= -shifts.max() <= -shifts.min() <= 31
            and accumulator_bound(conv).max() < limit
        )
        self.is_uniform = bool(np.ptp(multipliers) == np.ptp(shifts) == 0)
        if options.optimize != "flash":
            self.rectifies = self.is_fast and conv.clamp[0] == conv.output_zero_point

    @property
    def type(self) -> str:
        return C_TYPES[self.conv.dtype]

    @property
    def bias_type(self) -> str:
        return "int32_t" if self.is_fast else C_TYPES[str(self.conv.bias.dtype)]

    @property
    def sum_type(self) -> str:
        """For the products alone. Those of most int16 layers provably fit in 32 bits."""
        if self.is_float:
            return "float"
        unbiased = self.conv.with_steps(Bias(np.zeros_like(self.conv.bias)))
        is_narrow = self.conv.is_int8 or accumulator_bound(unbiased).max() < 2**31
        return "int32_t" if is_narrow else "int64_t"

    @property
    def support(self) -> tuple[Support, ...]:
        if self.is_fast and self.rounds_once:
            return (Support("md_rescale_int16", template("rescale_int16.c")),)
        return (rescale_support(self.core, self.rectifies),) if self.is_fast else ()

    @property
    def cycles(self) -> float:
        """For each output, given its channel's parameters."""
        if self.is_float:
            return 2 + 2 * self.core.float_multiply_add(self.options.cpu)
        if self.is_fast and self.rounds_once:
            return 10 + 2 * self.core.loop
        if not self.is_fast:
            return 2.5 * self.core.rescale
        factor = 2.0 if self.options.optimize == "flash" else 1.0 if self.rectifies else 1.25
        return factor * self.core.rescale

    @property
    def multiply_add_cycles(self) -> float:
        if self.is_float:
            return self.core.float_multiply_add(self.options.cpu)
        return self.core.multiply_add * (1 if self.sum_type == "int32_t" else 3)

    def parameters(self, channel: str) -> str:
        """Declares what `output` needs. Read before any store, they can stay in registers."""
        index = "0" if self.is_uniform else channel
        if self.options.optimize == "flash":
            index = f"({channel}) * is_per_channel"
        return f"const int32_t multiplier = multipliers[{index}], shift = shifts[{index}];"

    def output(self, total: str) -> str:
        """The output for `total`, a sum with its bias."""
        if self.is_float:
            return clamped(total, self.conv.clamp)
        if self.is_fast:
            arguments = f"{total}, multiplier, shift, output_zero, lowest, highest"
            return f"({self.type}){self.support[0].symbol}({arguments})"
        name = "md_requantize_wide" if self.rounds_once else "md_requantize"
        value = f"{name}({total}, multiplier, shift) + output_zero"
        return f"({self.type})md_min_i32(md_max_i32({value}, lowest), highest)"

    def complete(self, kernel: Kernel, bias: np.ndarray, lead: int, **numbers: int) -> Kernel:
        """Give `kernel` its tables, the numbers that it names, and its rows."""
        conv = self.conv
        tables = [Constant("bias", bias.astype(np.int32) if self.is_fast else bias)]
        literal = geometry(conv) | numbers | {"is_per_channel": int(not self.is_uniform)}
        stored: dict[str, int] = {}
        if not self.is_float:
            count = 1 if self.is_uniform else None
            multipliers, shifts = (table[:count] for table in conv.requantization)
            if self.is_fast and self.rounds_once:
                multipliers = np.minimum((multipliers + 0x8000) >> 16, 0x7FFF)
            tables += [
                Constant("multipliers", multipliers.astype(np.int32)),
                Constant("shifts", (-shifts if self.is_fast else shifts).astype(np.int8)),
            ]
            limits = np.iinfo(conv.dtype)
            usual_zero = -128 if conv.is_int8 else 0
            for name, value, usual in (
                ("input_zero", conv.input_zero_point, usual_zero),
                ("output_zero", conv.output_zero_point, usual_zero),
                ("lowest", conv.clamp[0], limits.min),
                ("highest", conv.clamp[1], limits.max),
            ):
                (literal if value == usual else stored)[name] = int(value)
        kernel = replace(
            kernel,
            constants=(*kernel.constants, *tables),
            support=(*kernel.support, *self.support),
            macs=conv.macs,
            uses_float=self.is_float,
        )
        return with_numbers(as_rows(kernel, conv, lead), literal, stored, self.options)
