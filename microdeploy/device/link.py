"""Requests and replies over a serial port, with retries and time-outs."""

import struct
import time
from collections.abc import Callable

import serial

from microdeploy.device.protocol import Kind, ReplyParser, encode_request
from microdeploy.errors import DeviceError

# How long a port may stay silent before a request is sent again.
_RETRY_SECONDS = 0.5
_POLL_SECONDS = 0.02


class FaultError(DeviceError):
    """The firmware reported a CPU fault."""

    def __init__(self, cause: int, address: int, place: str = "") -> None:
        super().__init__(
            f"The device's CPU faulted at address {address:#010x}{place} (cause {cause}).",
            "Check the board's CPU, memory map and stack size, and any edits to the firmware.",
        )
        self.cause, self.address = cause, address


class Link:
    def __init__(self, port: serial.Serial, check_alive: Callable[[], None]) -> None:
        """`check_alive` raises if it knows that no reply can come."""
        self._port = port
        self._check_alive = check_alive
        self._sequence = 0
        port.timeout = _POLL_SECONDS

    def request(
        self,
        kind: Kind,
        timeout: float,
        *,
        region: int = 0,
        offset: int = 0,
        length: int = 0,
        payload: bytes = b"",
    ) -> bytes:
        self._sequence = (self._sequence + 1) % 256
        frame = encode_request(kind, self._sequence, region, offset, length, payload)
        deadline = time.monotonic() + timeout
        patience = 0.1 if kind == Kind.HELLO else _RETRY_SECONDS
        filler = b""
        try:
            while time.monotonic() < deadline:
                self._port.write(filler + frame)
                reply = self._await_reply(min(patience, timeout))
                if reply is not None:
                    return reply
                # The device may still be waiting for the rest of a payload.
                filler = bytes(len(payload))
                if kind == Kind.RUN:
                    patience = min(patience * 2, max(deadline - time.monotonic(), 0))
        except (serial.SerialException, OSError) as error:
            self._check_alive()
            raise DeviceError(f"The serial port {self._port.name} failed: {error}.") from error
        raise DeviceError(
            f"The device did not answer {kind.name} within {timeout:g} seconds.",
            "Check that it runs the host-driven firmware, or allow more time with --timeout.",
        )

    def _await_reply(self, patience: float) -> bytes | None:
        parser = ReplyParser()
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            data = self._port.read(max(self._port.in_waiting, 1))
            if not data:
                self._check_alive()
            for reply in parser.feed(data):
                if reply.kind == Kind.FAULT:
                    raise FaultError(*struct.unpack("<IQ", reply.payload))
                if reply.sequence != self._sequence:
                    continue
                if reply.kind == Kind.REFUSED:
                    raise DeviceError("The device refused a request.", "Build its firmware again.")
                return reply.payload if reply.kind == Kind.DONE else None
        return None
