"""Runs a model on a device that has the host-driven firmware."""

import struct
import time
import zlib
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from microdeploy.device import protocol
from microdeploy.device.line_errors import StaleFirmwareError
from microdeploy.device.link import Link
from microdeploy.device.protocol import Kind
from microdeploy.device.rows import row_messages
from microdeploy.errors import DeviceError
from microdeploy.metadata import Metadata

_REQUEST_SECONDS = 20.0
# A slow core sums this many well within the link's patience.
_CHECKSUM_BYTES = 8192
# A pause's time on the line is not the model's, but a loop that never ends must still time out.
_PAUSE_SECONDS, _FREE_PAUSES = 0.02, 500


class Session:
    def __init__(self, link: Link, metadata: Metadata, timeout: float) -> None:
        """`timeout` is the time in seconds that one inference may take."""
        self._link, self._metadata, self._timeout = link, metadata, timeout
        self._request_seconds = min(timeout, _REQUEST_SECONDS)
        self._greet()
        self.reset()

    def reset(self) -> None:
        """Clear the model's state."""
        (status,) = struct.unpack("<i", self._link.request(Kind.INIT, self._request_seconds))
        _check_status("init", status)

    def run(
        self, inputs: Sequence[np.ndarray], on_pause: Callable[[bytes], None] | None = None
    ) -> list[np.ndarray]:
        """One inference. The inputs have the model's own shapes and types."""
        stream, seconds_left = self._metadata.stream, self._timeout
        for index in range(bool(stream), len(inputs)):
            self.write(protocol.REGION_INPUT + index, inputs[index].tobytes())
        if stream:
            for message in row_messages(stream, inputs[0]):
                self.write(protocol.REGION_INPUT, message)
                seconds_left = self._compute(seconds_left, on_pause)
        else:
            self.compute(on_pause)
        return self.outputs()

    def compute(self, on_pause: Callable[[bytes], None] | None = None) -> None:
        """On what has been written."""
        self._compute(self._timeout, on_pause)

    def outputs(self) -> list[np.ndarray]:
        outputs = []
        for index, port in enumerate(self._metadata.outputs):
            data = self.read(protocol.REGION_OUTPUT + index, port.bytes)
            outputs.append(np.frombuffer(data, port.dtype).reshape(port.shape).copy())
        return outputs

    def _compute(self, seconds_left: float, on_pause: Callable[[bytes], None] | None) -> float:
        """Returns the seconds that are left of this inference's."""
        for pauses in count():
            started = time.monotonic()
            reply = self._link.request(Kind.RUN, self._timeout)
            seconds_left -= time.monotonic() - started - _PAUSE_SECONDS * (pauses < _FREE_PAUSES)
            (status,) = struct.unpack_from("<i", reply)
            if status != protocol.PAUSED or on_pause is None:
                break
            if seconds_left < 0:
                raise DeviceError(
                    f"The model did not finish within {self._timeout:g} seconds.",
                    "If it is that slow, allow more time with --timeout.",
                )
            on_pause(reply[4:])
        _check_status("run", status)
        return seconds_left

    def damaged_constants(self) -> list[str]:
        """The symbols of those that the device does not read as the compiler wrote them."""
        regions = range(protocol.REGION_CONSTANT, 0x10000)
        return [
            constant.symbol
            for region, constant in zip(regions, self._metadata.constants, strict=False)
            if self._checksum(region, constant.bytes) != constant.crc32
        ]

    def _checksum(self, region: int, size: int) -> int:
        total = 0
        for offset in range(0, size, _CHECKSUM_BYTES):
            zeros = bytes(min(_CHECKSUM_BYTES, size - offset))
            place = region, offset, len(zeros)
            part = self._link.request(Kind.CHECKSUM, self._request_seconds, *place)
            # A CRC is linear, so zeros can carry the total past bytes that only the device has.
            total = zlib.crc32(zeros, total) ^ zlib.crc32(zeros) ^ int.from_bytes(part, "little")
        return total

    def _greet(self) -> None:
        greeting = self._link.request(Kind.HELLO, self._request_seconds)
        version, model_hash = struct.unpack_from("<II", greeting)
        hint = "Build and flash its firmware again."
        if version != protocol.VERSION:
            message = f"The device speaks protocol {version}, and this host {protocol.VERSION}."
            raise StaleFirmwareError(message, hint)
        if f"{model_hash:08x}" != self._metadata.model_hash:
            raise StaleFirmwareError(
                f"The device has stale firmware: its model's hash is {model_hash:08x}, and that "
                f"of {self._metadata.name} is {self._metadata.model_hash}.",
                hint,
            )

    def write(self, region: int, data: bytes) -> None:
        self._link.write(region, data, self._request_seconds)

    def read(self, region: int, size: int) -> bytes:
        return self._link.read(region, size, self._request_seconds)


def _check_status(function: str, status: int) -> None:
    if status:
        raise DeviceError(f"The model's {function} function returned {status} on the device.")
