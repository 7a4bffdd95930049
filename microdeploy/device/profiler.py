"""The host's side of `templates/apps/profile.c.j2`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microdeploy.device.protocol import REGION_INSTRUMENT
from microdeploy.device.session import Session
from microdeploy.device.sound import push_noise
from microdeploy.errors import DeviceError
from microdeploy.metadata import Frontend

_IS_TIMED, _STACK_BYTES, _HZ, _TICKS, _CALLS, _CALIBRATION = (
    REGION_INSTRUMENT + index for index in range(6)
)
_CALIBRATION_INSTRUCTIONS = 256 * 64
# After the functions' slots come the profiler's own cost, and all that is outside the model.
_EXTRA_SLOTS = 2


@dataclass(frozen=True)
class Readings:
    # For each slot.
    ticks: list[int]
    calls: list[int]
    # Zero where the firmware cannot measure it.
    stack_bytes: int
    counter_hz: int

    def less_overhead(self, counts: Sequence[int]) -> list[float]:
        """Each function's count, from each slot's."""
        functions = len(self.calls) - _EXTRA_SLOTS
        overhead = counts[functions] / self.calls[functions]
        return [max(counts[slot] - overhead * self.calls[slot], 0) for slot in range(functions)]


def take_readings(
    session: Session, inputs: Sequence[np.ndarray], functions: int, frontend: Frontend | None = None
) -> Readings:
    """The first inference measures the stack and warms any cache, and the second is timed."""
    for is_timed in (False, True):
        session.write(_IS_TIMED, b"\0")
        session.reset()
        if frontend:
            push_noise(session, frontend.first_samples)
        session.write(_IS_TIMED, bytes([is_timed]))
        if frontend:
            push_noise(session, frontend.stride_samples)
        else:
            session.run(inputs)
    slots = functions + _EXTRA_SLOTS
    return Readings(
        ticks=np.frombuffer(session.read(_TICKS, slots * 8), "<u8").tolist(),
        calls=np.frombuffer(session.read(_CALLS, slots * 4), "<u4").tolist(),
        stack_bytes=int.from_bytes(session.read(_STACK_BYTES, 4), "little"),
        counter_hz=int.from_bytes(session.read(_HZ, 4), "little"),
    )


def read_instructions_per_tick(session: Session) -> float:
    """After `take_readings`, from firmware that was built to calibrate its counter."""
    ticks = int.from_bytes(session.read(_CALIBRATION, 4), "little", signed=True)
    if ticks <= 0:
        raise DeviceError(
            "The board's counter does not advance with the instructions that run.",
            "Define md_counter in one of the board file's sources.",
        )
    return _CALIBRATION_INSTRUCTIONS / ticks
