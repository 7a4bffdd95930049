"""Frames of the serial protocol. `templates/apps/microdeploy_session.c` is the other end."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

VERSION = 1
REGION_INPUT = 0x0000
REGION_OUTPUT = 0x4000
REGION_INSTRUMENT = 0x8000
REGION_CONSTANT = 0xC000
# The status of a RUN that has stopped on its way. The next RUN takes it further.
PAUSED = 0x7FFFFFFF

_SYNC = b"\xa5\x5a"
_HEADER = struct.Struct("<2sBBHHI")
_CRC_BYTES = 4


class Kind(IntEnum):
    HELLO = 1
    WRITE = 2
    READ = 3
    INIT = 4
    RUN = 5
    CHECKSUM = 6
    DONE = 0x80
    DAMAGED = 0x81
    REFUSED = 0x82
    FAULT = 0x83
    # The answer to all but HELLO, from a device that has had no HELLO since it started.
    RESTARTED = 0x84


@dataclass(frozen=True)
class Reply:
    kind: int
    sequence: int
    payload: bytes


def _checked(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CRC_BYTES, "little")


def encode_request(
    kind: Kind,
    sequence: int,
    region: int = 0,
    offset: int = 0,
    length: int = 0,
    payload: bytes = b"",
) -> bytes:
    header = _HEADER.pack(_SYNC, kind, sequence, region, length or len(payload), offset)
    return _checked(header) + (_checked(payload) if payload else b"")


class ReplyParser:
    """Finds replies in a stream that may also hold boot text and noise."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[Reply]:
        self._pending += data
        replies: list[Reply] = []
        header_bytes = _HEADER.size + _CRC_BYTES
        while (start := self._pending.find(_SYNC)) >= 0:
            frame = self._pending = self._pending[start:]
            if len(frame) < header_bytes:
                return replies
            _, kind, sequence, _, length, _ = _HEADER.unpack_from(frame)
            if kind < Kind.DONE or frame[:header_bytes] != _checked(frame[: _HEADER.size]):
                self._pending = frame[1:]
                continue
            end = header_bytes + (length + _CRC_BYTES if length else 0)
            if len(frame) < end:
                return replies
            payload = frame[header_bytes : header_bytes + length]
            is_whole = not length or frame[header_bytes:end] == _checked(payload)
            replies.append(Reply(kind if is_whole else Kind.DAMAGED, sequence, payload))
            self._pending = frame[end if is_whole else header_bytes :]
        self._pending = self._pending[-1:]
        return replies
