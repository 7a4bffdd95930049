"""The host's side of `templates/apps/trace.c.j2`."""

import struct
from collections.abc import Sequence

import numpy as np

from microdeploy.device.protocol import REGION_INSTRUMENT
from microdeploy.device.session import Session
from microdeploy.errors import DeviceError
from microdeploy.metadata import Function

_PLACE, _BYTES = REGION_INSTRUMENT, REGION_INSTRUMENT + 1
_PLACE_FORMAT = struct.Struct("<4I")

# By a function's position and its output's. Elements that were never computed are masked, and in
# a loop the last turn wins.
Trace = dict[tuple[int, int], np.ma.MaskedArray]


def run_traced(
    session: Session, inputs: Sequence[np.ndarray], functions: Sequence[Function]
) -> tuple[list[np.ndarray], Trace]:
    """The outputs of one inference, and every tensor, put together from its rows."""
    tensors = {
        (index, position): argument
        for index, function in enumerate(functions)
        for position, argument in enumerate(function.outputs)
    }
    trace: Trace = {}

    def collect() -> None:
        place = session.read(_PLACE, _PLACE_FORMAT.size)
        index, position, offset, count = _PLACE_FORMAT.unpack(place)
        key = index, position
        if key in tensors and key not in trace:
            zeros = np.zeros(tensors[key].shape, tensors[key].dtype)
            trace[key] = np.ma.MaskedArray(zeros, mask=True)
        if key not in trace or offset + count > trace[key].nbytes:
            message = "The device traced bytes that its model's metadata does not have."
            raise DeviceError(message, "Build and flash its firmware again.")
        values = np.frombuffer(session.read(_BYTES, count), trace[key].dtype)
        first = offset // values.itemsize
        trace[key].reshape(-1)[first : first + values.size] = values

    return session.run(inputs, on_pause=collect), trace
