"""The host's side of the tracer in `templates/apps/host-driven.c.j2`."""

import struct
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from microdeploy.device.protocol import REGION_INSTRUMENT
from microdeploy.device.session import Session
from microdeploy.errors import DeviceError
from microdeploy.metadata import Function

_IS_TRACED, _BYTES = REGION_INSTRUMENT, REGION_INSTRUMENT + 1
REPORT = struct.Struct("<5I")

# A function's position and its output's.
Key = tuple[int, int]
# Elements that were never computed are masked, and in a loop the last turn wins.
Trace = dict[Key, np.ma.MaskedArray]
# The tensors to fetch, each with guesses at its bytes. A right guess spares the line.
Wanted = Mapping[Key, Sequence[bytes]]


def every_tensor(functions: Sequence[Function]) -> Wanted:
    return {(n, at): () for n, item in enumerate(functions) for at in range(len(item.outputs))}


def record(trace: Trace, functions: Sequence[Function], key: Key, offset: int, data: bytes) -> None:
    """Puts the rows that one call wrote into their tensor."""
    if key not in trace:
        tensor = functions[key[0]].outputs[key[1]]
        trace[key] = np.ma.MaskedArray(np.zeros(tensor.shape, tensor.dtype), mask=True)
    if offset + len(data) > trace[key].nbytes:
        message = "The device traced bytes that its model's metadata does not have."
        raise DeviceError(message, "Build and flash its firmware again.")
    values = np.frombuffer(data, trace[key].dtype)
    first = offset // values.itemsize
    trace[key].reshape(-1)[first : first + values.size] = values


def set_traced(session: Session, indices: Sequence[int], function_count: int) -> None:
    """For the next run alone."""
    if bits := sum({1 << index for index in indices}):
        session.write(_IS_TRACED, bits.to_bytes(function_count // 8 + 1, "little"))


def read_traced(session: Session, count: int) -> bytes:
    """What the function that has paused just wrote."""
    return session.read(_BYTES, count)


def run_traced(
    session: Session, inputs: Sequence[np.ndarray], functions: Sequence[Function], wanted: Wanted
) -> tuple[list[np.ndarray], Trace]:
    """The outputs of one inference, and the tensors inside."""
    trace: Trace = {}

    def collect(report: bytes) -> None:
        index, position, offset, count, checksum = REPORT.unpack(report)
        if (key := (index, position)) in wanted:
            pieces = (guess[offset : offset + count] for guess in wanted[key])
            right = next((piece for piece in pieces if zlib.crc32(piece) == checksum), None)
            record(trace, functions, key, offset, right or read_traced(session, count))

    set_traced(session, [index for index, _ in wanted], len(functions))
    return session.run(inputs, on_pause=collect), trace
