"""The policy: how much time a saving may cost, and what to do about a budget."""

import math
from collections.abc import Iterator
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
from microdeploy.program import Call, Candidate, Program

# The share of the model's time that savings may add. Chains and moves also add code.
_ALLOWANCES = {"speed": 0.03, "ram": 0.25, "flash": 0.0}
# For speed, a plan that is 1% slower than another must be this many percent smaller.
_EXCHANGE_RATE = 4
# A saving below this does not pay for the stack that the code to make it takes.
_NEGLIGIBLE_BYTES = 32
_NEGLIGIBLE_TIME = 0.002
_BUDGET_STEPS = 6


def plan_memory(program: Program, options: CompileOptions) -> Plan:
    plan = _Planner(_chosen(program, options), options).plan()
    verify(program, plan, keeps_inputs=options.separate_io)
    return plan


def _chosen(program: Program, options: CompileOptions) -> Program:
    def price(kernel: Candidate) -> tuple[int, int]:
        flash = kernel.constant_bytes + sum(kernel.code_bytes.values())
        prices = {"speed": 0, "ram": kernel.scratch_bytes, "flash": flash}
        return prices[options.optimize], kernel.cycles

    def choose(call: Call) -> Call:
        wanted = dict(options.kernel_choices).get(call.workload)
        tuned = [kernel for kernel in call.candidates if kernel.name == wanted]
        offers = tuned or [kernel for kernel in call.candidates if not kernel.needs_measuring]
        return replace(call, candidates=(min(offers, key=price),))

    steps = (choose(step) if isinstance(step, Call) else step for step in program.steps)
    return replace(program, steps=tuple(steps))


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
        # Views and a new order lower the peak of whole tensors, but can stand in a chain's way.
        variants = [*filter(None, [with_views(program, apart)]), program]
        variants += filter(None, [reordered(variant) for variant in variants])
        self.searches = [Search(Segments(item, self.alignment, apart)) for item in variants]
        self.cycles = min(map(_own_cycles, variants))
        self.pools = self._pools_within_board()

    def _pools_within_board(self) -> list[Pool]:
        """Pools without a section are ordinary variables, so they share the board's RAM."""
        left = self.options.board_ram
        pools = []
        for pool in self.options.pools:
            size = pool.size
            if left is not None and pool.section is None:
                size = max(min(size or left, left - self.instance_bytes), 0)
                left -= size
            # `NAME_POOL` declares whole words of eight bytes.
            pools.append(replace(pool, size=size and size - size % 8))
        return pools

    def plan(self) -> Plan:
        options = self.options
        allowance = _ALLOWANCES[options.optimize] * self.cycles
        usual = self._usual(allowance)
        budgets = [options.max_ram, None if options.pools else options.board_ram]
        budget = min((size for size in budgets if size is not None), default=math.inf)
        room = budget - self.instance_bytes
        fitted: Arrangement | None = usual
        if options.pools:
            fitted = arrange(usual.source, usual.segments, self.pools, allowance)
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
            added = self._added_cycles(item)
            size = item.bytes + (_NEGLIGIBLE_BYTES if added else 0)
            return size * (1 + rate * added / self.cycles), added

        allowances = dict.fromkeys(allowance * share for share in shares)
        return min((item for limit in allowances for item in self._smallest(limit)), key=price)

    def _smallest(self, allowance: float) -> list[Arrangement]:
        found = []
        for search in self.searches:
            left = allowance - (_own_cycles(search.segments.program) - self.cycles)
            # Chains that spend all of the allowance leave nothing for moves.
            for share in (1.0, 0.75) if left >= 0 else ():
                segments = search.smallest(left * share)
                item = arrange(search.segments, segments, [Pool(ARENA)], left)
                assert item is not None, "a pool without a size holds anything"
                found.append(item)
                if item.bytes <= _peak(segments) or not any(s.cycles for s in segments):
                    break
        return found

    def _squeezed(self, room: float) -> Arrangement:
        """The fastest that fits, or failing that the smallest there is."""
        least = min(self._smallest(math.inf), key=lambda item: (item.bytes, item.cycles))
        pools = self.pools or [Pool(ARENA, int(room))]
        room = min(room, sum(math.inf if pool.size is None else pool.size for pool in pools))
        # A plan that fits the sum of the pools may still not fit the pools.
        for step in range(_BUDGET_STEPS if least.bytes <= room else 0):
            target = int(room + (least.bytes - room) * (step / _BUDGET_STEPS) ** 2)
            if fitting := [item for item in self._fastest(target, pools) if item.bytes <= room]:
                return min(fitting, key=self._added_cycles)
        if not self.pools:
            return least
        if item := arrange(least.source, least.segments, pools, math.inf):
            return item
        sizes = ", ".join(f"{pool.name} has {pool.size:,}" for pool in pools)
        raise CheckError(
            f"{self.options.name} does not fit its pools: it needs at least {least.bytes:,} bytes "
            f"of working memory, and {sizes}.\nThe peak is at the layer {_peak_call(least)}.",
            "A tensor cannot span two pools. Make a pool larger, or add one.",
        )

    def _fastest(self, target: int, pools: list[Pool]) -> Iterator[Arrangement]:
        for search in self.searches:
            if (segments := search.fastest(target)) is not None:
                # Bytes under the budget are of use too, if they cost next to nothing.
                cheap = sum(segment.cycles for segment in segments) + self.cycles * _NEGLIGIBLE_TIME
                for allowance in (cheap, math.inf):
                    if item := arrange(search.segments, segments, pools, allowance):
                        yield item

    def _added_cycles(self, item: Arrangement) -> int:
        return item.cycles + _own_cycles(item.source.program) - self.cycles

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


def _own_cycles(program: Program) -> int:
    return 1 + sum(call.kernel.cycles for call in program.calls)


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
