"""The policy: how much time a saving may cost, and what to do about a budget."""

import math
from dataclasses import replace

import numpy as np

from microdeploy.errors import CheckError
from microdeploy.memory.arrangement import Arrangement, Transcript, arrange
from microdeploy.memory.lifetimes import whole_tensor_loads
from microdeploy.memory.order import reordered
from microdeploy.memory.plan import ARENA, PORTS, STATE, Placement, Plan, Squeeze, align_up
from microdeploy.memory.search import Search
from microdeploy.memory.segments import Segment, Segments
from microdeploy.memory.verifier import verify
from microdeploy.memory.views import with_views
from microdeploy.options import CompileOptions, Pool
from microdeploy.program import Call, Program

# The share of the model's time that savings may add. Chains and moves also add code.
_ALLOWANCES = {"speed": 0.03, "ram": 0.25, "flash": 0.0}
# For speed, a plan that is 1% slower than another must be this many percent smaller.
_EXCHANGE_RATE = 4
# A saving below this does not pay for the stack that the code to make it takes.
_NEGLIGIBLE_BYTES = 32
_BUDGET_STEPS = 6


def plan_memory(program: Program, options: CompileOptions) -> Plan:
    plan = _Planner(program, options).plan()
    verify(program, plan, keeps_inputs=options.separate_io)
    return plan


class _Planner:
    def __init__(self, program: Program, options: CompileOptions) -> None:
        self.program, self.options = program, options
        ports = [operand for _, operand in (*program.inputs, *program.outputs)]
        operands = [*ports, *(operand for step in program.steps for operand in step.operands)]
        self.alignment = max([4, *(np.dtype(operand.dtype).itemsize for operand in operands)])
        apart = frozenset(operand.storage for operand in ports if options.separate_io)
        self.own_placements, self.own_bytes = self._place_for_good(apart)
        pointer_bytes = 8 if options.cpu.name.startswith(("generic", "rv64")) else 4
        members = sum(self.own_bytes.values())
        self.instance_bytes = members + len(options.pools) * pointer_bytes
        if options.pools:
            widest = max(pointer_bytes, self.alignment if members else 1)
            self.instance_bytes = align_up(self.instance_bytes, widest)
        self.cycles = max(sum(call.kernel.cycles for call in program.calls), 1)
        # Views and a new order lower the peak of whole tensors, but can stand in a chain's way.
        variants = [*filter(None, [with_views(program, apart)]), program]
        variants += filter(None, [reordered(variant) for variant in variants])
        self.searches = [Search(Segments(item, self.alignment, apart)) for item in variants]
        self.unlimited = [Pool(ARENA)]

    def plan(self) -> Plan:
        options = self.options
        allowance = _ALLOWANCES[options.optimize] * self.cycles
        usual = self._usual(allowance)
        budgets = [options.max_ram, None if options.pools else options.board_ram]
        budget = min((size for size in budgets if size is not None), default=math.inf)
        room = budget - self.instance_bytes
        fitted: Arrangement | None = usual
        if options.pools:
            fitted = arrange(usual.source, usual.segments, options.pools, allowance)
        if fitted and fitted.bytes <= room:
            plan = self._written_out(fitted)
            if fitted.cycles <= max(allowance, usual.cycles):
                return plan
        else:
            plan = self._written_out(self._squeezed(room))
        return replace(plan, squeeze=Squeeze(usual.bytes + self.instance_bytes, usual.cycles))

    def _usual(self, allowance: float) -> Arrangement:
        """The plan of the chosen policy, when nothing limits it."""
        if self.options.optimize == "speed":
            rate, shares = _EXCHANGE_RATE, [0.0, 0.2, 0.5, 1.0]
        else:
            rate, shares = 0, [0.0, 1.0]

        def price(item: Arrangement) -> tuple[float, int]:
            size = item.bytes + (_NEGLIGIBLE_BYTES if item.cycles else 0)
            return size * (1 + rate * item.cycles / self.cycles), self._total_cycles(item)

        allowances = dict.fromkeys(allowance * share for share in shares)
        return min((item for limit in allowances for item in self._smallest(limit)), key=price)

    def _smallest(self, allowance: float) -> list[Arrangement]:
        found = []
        for search in self.searches:
            # Chains that spend all of the allowance leave nothing for moves.
            for share in (1.0, 0.75):
                segments = search.smallest(allowance * share)
                item = arrange(search.segments, segments, self.unlimited, allowance)
                assert item is not None, "a pool without a size holds anything"
                found.append(item)
                if item.bytes <= _peak(segments) or not any(s.cycles for s in segments):
                    break
        return found

    def _squeezed(self, room: float) -> Arrangement:
        """The fastest that fits, or failing that the smallest there is."""
        least = min(self._smallest(math.inf), key=lambda item: (item.bytes, item.cycles))
        pools = self.options.pools or (Pool(ARENA, int(room)),)
        room = min(room, sum(math.inf if pool.size is None else pool.size for pool in pools))
        if least.bytes > room and not self.options.pools:
            return least
        for step in range(_BUDGET_STEPS if least.bytes <= room else 0):
            target = int(room + (least.bytes - room) * (step / _BUDGET_STEPS) ** 2)
            fitting = [
                item
                for search in self.searches
                if (segments := search.fastest(target)) is not None
                # Whatever is left over is the user's, if taking it costs next to nothing.
                for spare in [sum(segment.cycles for segment in segments) + self.cycles / 500]
                if (item := arrange(search.segments, segments, pools, spare)) and item.bytes <= room
            ]
            if fitting:
                return min(fitting, key=self._total_cycles)
        if not self.options.pools:
            return least
        if item := arrange(least.source, least.segments, pools, math.inf):
            return item
        sizes = ", ".join(f"{pool.name} has {pool.size:,}" for pool in pools)
        raise CheckError(
            f"{self.options.name} does not fit its pools: it needs at least {least.bytes:,} bytes "
            f"of working memory, and {sizes}.\nThe peak is at the layer {_peak_call(least)}.",
            "A tensor cannot span two pools. Make a pool larger, or add one.",
        )

    def _total_cycles(self, item: Arrangement) -> int:
        return item.cycles + sum(call.kernel.cycles for call in item.source.program.calls)

    def _place_for_good(self, apart: frozenset[str]) -> tuple[dict[str, Placement], dict[str, int]]:
        """State and separate inputs and outputs belong to the instance, and are never reused."""
        placements, sizes = {}, {PORTS: 0, STATE: 0}
        for buffer in self.program.buffers:
            if buffer.name in apart or buffer.initial is not None:
                pool = PORTS if buffer.name in apart else STATE
                placements[buffer.name] = Placement(pool, sizes[pool], buffer.bytes, -1, -1)
                sizes[pool] += align_up(max(buffer.bytes, 1), self.alignment)
        return placements, {pool: size for pool, size in sizes.items() if size}

    def _written_out(self, arrangement: Arrangement) -> Plan:
        transcript = Transcript(arrangement)
        end = len(transcript.program.steps)
        own = {name: replace(item, last=end) for name, item in self.own_placements.items()}
        pool_bytes = {name: packing.bytes for name, packing in arrangement.packings.items()}
        first = next(iter(pool_bytes))
        # Empty tensors point into the first pool, and C has no empty arrays.
        pool_bytes[first] = max(pool_bytes[first], self.alignment)
        return Plan(
            program=transcript.program,
            schedule=tuple(transcript.schedule),
            placements=transcript.placements | own,
            pool_bytes=pool_bytes | self.own_bytes,
            ram_bytes=sum(pool_bytes.values()) + self.instance_bytes,
            alignment=self.alignment,
            peak_call=_peak_call(arrangement),
            whole_tensor_peak_bytes=int(whole_tensor_loads(self.program).max()),
            extra_cycles=arrangement.cycles,
        )


def _peak(segments: list[Segment]) -> int:
    return max((segment.peak for segment in segments), default=0)


def _peak_call(arrangement: Arrangement) -> str:
    steps = arrangement.source.program.steps
    peaks = {
        step.name: segment.peak
        for segment in arrangement.segments
        if isinstance(step := steps[segment.first], Call)
    }
    return max(peaks, key=peaks.__getitem__, default="")
