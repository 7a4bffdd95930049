"""Cuts a finished plan into steps of a bounded time. No buffer changes its place."""

from collections.abc import Iterator
from dataclasses import replace

from microdeploy.memory.costs import CALL_BYTES, DISPATCH_CYCLES, TURN_BYTES, move_cycles
from microdeploy.memory.plan import Action, Chain, Move, Pause, Plan, Rows, Steps
from microdeploy.memory.segments import MOST_TURNS
from microdeploy.memory.streaming import is_receiver
from microdeploy.program import Call, Control, Operand

# To find where the run had got to, and to leave it again.
_STEP_CYCLES = 40
# Of flash: the entry points, and each place where a run goes on.
_ENTRY_BYTES, _STAGE_BYTES = 120, 16
_LEAST_MOVE_BYTES = 256

_Piece = Call | Rows | Move


def in_steps(plan: Plan, bound: int) -> Plan:
    """`bound` is in estimated cycles. A piece that cannot be cut so small is a step of its own."""
    cutter = _Cutter(plan, bound)
    schedule = tuple(new for action in plan.schedule for new in cutter.cut(action))
    return replace(
        plan,
        schedule=schedule,
        steps=Steps(bound, cutter.longest, cutter.count, cutter.oversized),
        flash_bytes=plan.flash_bytes + cutter.flash,
        extra_cycles=plan.extra_cycles + cutter.cycles + cutter.count * _STEP_CYCLES,
        usual=plan.usual and in_steps(plan.usual, bound),
    )


class _Cutter:
    def __init__(self, plan: Plan, bound: int) -> None:
        self.plan, self.room = plan, bound - _STEP_CYCLES
        self.longest, self.count = _STEP_CYCLES, 1
        self.oversized: dict[str, int] = {}
        # What it adds.
        self.flash, self.cycles = _ENTRY_BYTES, 0
        # Of the step so far; and how often each enclosing bracket runs.
        self._spent = 0
        self._repeats = [1]

    def cut(self, action: Action) -> Iterator[Action]:
        if isinstance(action, Control):
            # A step ends at each bracket, so no path through them is longer than another.
            self._end_step()
            self.flash += _STAGE_BYTES
            if action.nesting > 0:
                self._repeats.append(self._repeats[-1] * (action.turns or 1))
            elif action.nesting:
                self._repeats.pop()
            yield action
        elif isinstance(action, Chain):
            yield from self._chain(action, list(action.actions))
        elif isinstance(action, Call) and len(pieces := self._call_pieces(action)) > 1:
            self.flash += CALL_BYTES
            yield from self._chain(Chain((action,), (), is_split=True), pieces)
        elif not isinstance(action, Pause):
            paced = list(self._paced(self._pieces(action)))
            self.flash += _STAGE_BYTES * (len(paced) - 1)
            yield from paced

    def _chain(self, chain: Chain, turns: list[Rows | Move | Pause]) -> Iterator[Action]:
        pieces = [
            new for turn in turns if not isinstance(turn, Pause) for new in self._pieces(turn)
        ]
        paced = [item for item in self._paced(pieces) if not isinstance(item, Call)]
        self.flash += _STAGE_BYTES + TURN_BYTES * (len(paced) - len(chain.actions))
        if isinstance(paced[0], Pause):
            yield paced.pop(0)
        yield replace(chain, actions=tuple(paced))

    def _paced(self, pieces: list[_Piece]) -> Iterator[_Piece | Pause]:
        for piece in pieces:
            call = piece.call if isinstance(piece, Rows) else piece
            if is_receiver(call):
                # The run waits there anyway, and the rows are copied outside any step.
                self._end_step()
                yield piece
                continue
            cycles = self._cycles(piece)
            # A plug-in may give no estimate.
            is_unknown = isinstance(call, Call) and call.kernel.plugin and not call.kernel.cycles
            counted = self.room if is_unknown else cycles
            if self._spent and self._spent + counted > self.room:
                self._end_step()
                yield Pause()
            self.longest = max(self.longest, self._spent + cycles + _STEP_CYCLES)
            self._spent += counted
            if cycles > self.room and isinstance(call, Call):
                most = self.oversized.get(call.name, 0)
                self.oversized[call.name] = max(most, cycles + _STEP_CYCLES)
            yield piece

    def _end_step(self) -> None:
        self._spent, self.count = 0, self.count + self._repeats[-1]

    def _cycles(self, piece: _Piece) -> int:
        if isinstance(piece, Move):
            return move_cycles(piece.bytes, by_words=self._is_by_words(piece))
        if isinstance(piece, Call):
            return piece.kernel.cycles + DISPATCH_CYCLES
        kernel = piece.call.kernel
        share = -(-kernel.cycles * piece.row_count // piece.call.row_total)
        is_whole = piece.row_count == piece.call.row_total
        return share + kernel.call_cycles * (not is_whole) + DISPATCH_CYCLES

    def _is_by_words(self, move: Move) -> bool:
        starts = (self.plan.placements[name].offset for name in (move.source, move.target))
        return not any(number % 4 for number in (*starts, move.source_offset, move.bytes))

    def _call_pieces(self, call: Call) -> list[Rows | Move | Pause]:
        if not call.kernel.windows or is_receiver(call) or self._rereads_its_output(call):
            return []
        return list(self._row_pieces(Rows(call, 0, call.row_total, (0,) * len(call.operands))))

    def _rereads_its_output(self, call: Call) -> bool:
        """Whether it overwrites an input that it does not read by rows."""

        def place(operand: Operand) -> tuple[str, int, int]:
            found = self.plan.placements.get(operand.storage)
            start = operand.offset + (found.offset if found else 0)
            return found.pool if found else "", start, start + operand.bytes

        pool, start, end = place(call.outputs[0])
        others = (place(operand) for operand, window in call.row_reads if not window)
        return any(own == pool and low < end and start < high for own, low, high in others)

    def _pieces(self, piece: _Piece) -> list[_Piece]:
        if isinstance(piece, Move):
            return list(self._move_pieces(piece))
        if isinstance(piece, Rows) and not is_receiver(piece.call):
            return list(self._row_pieces(piece))
        return [piece]

    def _row_pieces(self, rows: Rows) -> Iterator[Rows]:
        call, kernel, stop = rows.call, rows.call.kernel, rows.first_row + rows.row_count
        size = rows.row_count
        if kernel.part_bytes:
            size = 1
        elif self._cycles(rows) > self.room:
            left = self.room - kernel.call_cycles - DISPATCH_CYCLES
            size = max(
                left * call.row_total // max(kernel.cycles, 1), -(-call.row_total // MOST_TURNS)
            )
        for first in range(rows.first_row, stop, max(size, 1)):
            count = min(size, stop - first)
            shifts = []
            for operand, window in call.row_reads:
                old, new = (
                    window.input_rows(*span, operand.shape[1]) if window else range(0)
                    for span in ((rows.first_row, rows.row_count), (first, count))
                )
                shifts.append((new.start - old.start) * operand.row_bytes if new else 0)
            shifts.append(0 if kernel.accumulates else (first - rows.first_row) * call.row_bytes)
            self.cycles += (kernel.call_cycles + DISPATCH_CYCLES) * (first > rows.first_row)
            yield Rows(call, first, count, tuple(map(sum, zip(rows.offsets, shifts, strict=True))))

    def _move_pieces(self, move: Move) -> list[Move]:
        if self._cycles(move) <= self.room:
            return [move]
        rate = 1 if self._is_by_words(move) else 6
        size = max((self.room - move_cycles(0)) // rate // 16 * 16, _LEAST_MOVE_BYTES)
        pieces = [
            replace(
                move,
                source_offset=move.source_offset + at,
                target_offset=move.target_offset + at,
                bytes=min(size, move.bytes - at),
            )
            for at in range(0, move.bytes, size)
        ]
        source, target = (self.plan.placements[name].offset for name in (move.source, move.target))
        return pieces[::-1] if target > source + move.source_offset else pieces
