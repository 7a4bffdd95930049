"""Requests and replies over a serial port that may lose, repeat or change bytes."""

import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import serial

from microdeploy.device.line_errors import RestartError, SilenceError, UnpluggedError
from microdeploy.device.protocol import Kind, Reply, ReplyParser, encode_request
from microdeploy.errors import DeviceError

_POLL_SECONDS = 0.01
_LEAST_PATIENCE, _FIRST_PATIENCE, _MOST_PATIENCE = 0.05, 0.5, 2.0
_LEAST_CHUNK, _MOST_CHUNK = 16, 1024
# A chunk doubles after this many in a row got through.
_CHUNKS_BEFORE_GROWTH = 16
# Bytes that any UART's buffer holds, and the most that a frame adds to its payload.
_BURST_BYTES, _FRAME_BYTES = 8, 32
_LEAST_PAUSE, _MOST_PAUSE = 0.002, 0.032
_HEARD_BYTES = 256


class FaultError(DeviceError):
    """The firmware reported a CPU fault."""

    def __init__(self, cause: int, address: int, place: str = "") -> None:
        super().__init__(
            f"The device's CPU faulted at address {address:#010x}{place} (cause {cause}).",
            "Check the board's CPU, memory map and stack size, and any edits to the firmware.",
        )
        self.cause, self.address = cause, address


class Link:
    """Fits its chunk size, pace and patience to the line."""

    def __init__(self, port: serial.Serial, check_alive: Callable[[], None] = lambda: None) -> None:
        """`check_alive` raises if it knows that no reply can come."""
        self._port = port
        self._check_alive = check_alive
        self._sequence = 0
        self._chunk_bytes, self._good_chunks = _MOST_CHUNK, 0
        # Between bursts, once whole frames have proved too much for the device.
        self._pause = 0.0
        # How long a reply may take beyond its time on the wire.
        self._patience = _FIRST_PATIENCE
        self._run_seconds = 0.0
        # The sequence numbers that timed out since a request last succeeded.
        self._given_up: set[int] = set()
        self._parser = ReplyParser()
        # The start of what arrived during this request, for the message if it fails.
        self._heard = b""
        with self._watching_port():
            port.timeout = _POLL_SECONDS

    def request(
        self, kind: Kind, timeout: float, region: int = 0, offset: int = 0, length: int = 0
    ) -> bytes:
        """Every try has one sequence number, by which the device knows a RUN that it has done."""
        frame = encode_request(kind, self._next_sequence(), region, offset, length)
        started = time.monotonic()
        patience = 0.1 if kind == Kind.HELLO else self._patience
        patience += self._run_seconds if kind == Kind.RUN else 0
        with self._watching_port():
            for tries, seconds_left in enumerate(self._tries(kind, timeout), 1):
                self._send(frame)
                reply = self._await_reply(min(patience, seconds_left), 0)
                if reply and reply.kind == Kind.DONE:
                    if kind == Kind.RUN and tries == 1:
                        self._run_seconds = time.monotonic() - started
                    return reply.payload
                if kind == Kind.HELLO and tries == 4:
                    # An earlier host may have stopped in the middle of a chunk.
                    self._finish_payload(_MOST_CHUNK)
                # The pauses grow, which lets a boot loader time out and start the firmware.
                patience = patience if reply else min(patience * 1.5, _MOST_PATIENCE)
        raise AssertionError

    def write(self, region: int, data: bytes, timeout: float) -> None:
        """`timeout` is the longest time without progress."""
        offset = 0
        while offset < len(data):
            offset += len(self._transfer(Kind.WRITE, region, offset, len(data), timeout, data))

    def read(self, region: int, size: int, timeout: float) -> bytes:
        data = bytearray()
        while len(data) < size:
            data += self._transfer(Kind.READ, region, len(data), size, timeout)
        return bytes(data)

    def _transfer(
        self, kind: Kind, region: int, offset: int, size: int, timeout: float, data: bytes = b""
    ) -> bytes:
        """One chunk, as large as the line lets through. Returns its bytes."""
        self._given_up.clear()
        with self._watching_port():
            for tries, seconds_left in enumerate(self._tries(kind, timeout), 1):
                length = min(self._chunk_bytes, size - offset)
                payload = data[offset : offset + length]
                self._send(
                    encode_request(kind, self._next_sequence(), region, offset, length, payload)
                )
                # Backing off also keeps the sequence from wrapping while replies are still due.
                patience = self._patience * 1.3 ** max(tries - 8, 0)
                reply = self._await_reply(min(patience, seconds_left), length)
                if reply is None:
                    reply = self._after_time_out(len(payload))
                if reply and reply.kind == Kind.DONE:
                    self._speed_up()
                    return payload or reply.payload
                self._slow_down(length, may_pace=bool(payload) and tries > 3)
        raise AssertionError

    def _after_time_out(self, payload_bytes: int) -> Reply | None:
        """Takes the reply for lost. If it comes after all, `_poll` makes up for that."""
        self._given_up.add(self._sequence)
        self._patience = max(self._patience * 0.7, _LEAST_PATIENCE)
        return self._finish_payload(payload_bytes) if payload_bytes else None

    def _speed_up(self) -> None:
        self._good_chunks += 1
        if self._good_chunks == _CHUNKS_BEFORE_GROWTH:
            self._chunk_bytes, self._good_chunks = min(self._chunk_bytes * 2, _MOST_CHUNK), 0

    def _slow_down(self, failed_length: int, may_pace: bool) -> None:
        if may_pace and self._chunk_bytes == _LEAST_CHUNK:
            self._pause = min(max(self._pause * 2, _LEAST_PAUSE), _MOST_PAUSE)
        self._chunk_bytes, self._good_chunks = max(failed_length // 2, _LEAST_CHUNK), 0

    def _finish_payload(self, size: int) -> Reply | None:
        """A device that lost part of a payload takes nothing else until it has that many bytes."""
        for _ in range(0, size + _FRAME_BYTES, 2 * _BURST_BYTES):
            self._write(bytes(2 * _BURST_BYTES))
            time.sleep(max(self._pause * 2, _LEAST_PAUSE))
            if self._port.in_waiting and (reply := self._poll()[1]):
                return reply
        return None

    def _tries(self, kind: Kind, timeout: float) -> Iterator[float]:
        """The seconds that are left, before each try."""
        self._heard = b""
        deadline = time.monotonic() + timeout
        while (seconds_left := deadline - time.monotonic()) > 0:
            # A reply that lost bytes would swallow the next one.
            self._parser = ReplyParser()
            yield seconds_left
        raise SilenceError(kind, timeout, self._heard, self._port.baudrate)

    def _next_sequence(self) -> int:
        self._sequence = (self._sequence + 1) % 256
        return self._sequence

    def _send(self, frame: bytes) -> None:
        if not self._pause:
            self._write(frame)
            return
        for start in range(0, len(frame), _BURST_BYTES):
            self._write(frame[start : start + _BURST_BYTES])
            time.sleep(self._pause + self._wire_seconds(_BURST_BYTES))

    def _write(self, data: bytes) -> None:
        try:
            self._port.write(data)
        except serial.SerialTimeoutException:
            # A USB device that is busy takes no bytes. That is one more lost frame.
            self._check_alive()

    def _wire_seconds(self, size: int) -> float:
        return size * 10 / self._port.baudrate

    def _await_reply(self, patience: float, payload_bytes: int) -> Reply | None:
        expected = payload_bytes + 2 * _FRAME_BYTES
        deadline = time.monotonic() + patience + self._wire_seconds(expected)
        while True:
            # The last look comes after the deadline, in case this process was not running.
            is_last = time.monotonic() > deadline
            received, reply = self._poll()
            if reply or (is_last and not (received and expected > 0)):
                return reply
            expected -= received
            if received and expected > 0:
                deadline = max(deadline, time.monotonic() + patience)

    def _poll(self) -> tuple[int, Reply | None]:
        """How many bytes arrived, and the reply to the last request if they complete it."""
        data = self._port.read(max(self._port.in_waiting, 1))
        if not data:
            self._check_alive()
        self._heard = (self._heard + data)[:_HEARD_BYTES]
        for reply in self._parser.feed(data):
            if reply.kind == Kind.FAULT:
                raise FaultError(*struct.unpack("<IQ", reply.payload))
            if reply.kind == Kind.DONE and reply.sequence in self._given_up:
                # The device was slow, and the line lost nothing.
                self._given_up.clear()
                self._patience = min(max(self._patience * 4, _FIRST_PATIENCE), _MOST_PATIENCE)
                self._pause = 0.0
            if reply.sequence != self._sequence:
                continue
            if reply.kind == Kind.RESTARTED:
                raise RestartError
            if reply.kind == Kind.REFUSED:
                raise DeviceError("The device refused a request.", "Build its firmware again.")
            return len(data), reply
        return len(data), None

    @contextmanager
    def _watching_port(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._check_alive()
            raise UnpluggedError(str(self._port.name), error) from error
