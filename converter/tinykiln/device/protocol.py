"""Requests and replies as bytes, as `firmware/runner/PROTOCOL.md` describes them."""

import binascii
import struct
from dataclasses import dataclass
from enum import IntEnum

#: The most bytes in the payload of a reply.
MAX_REPLY = 240
#: The index that asks for no step to be watched.
NO_STEP = 0xFFFF
#: The size of a step's checksum.
CHECKSUM_BYTES = 2
#: What `FAULT` carries in place of an address when the external flash did not start.
EXTERNAL_FLASH_FAULT = 0xFFFF_FF04

#: The most bytes that COBS puts after one length byte.
_LONGEST_RUN = 254
#: What follows the payload of a reply: its number, command and status, and a CRC of the whole.
_TRAILER = struct.Struct("<BBB4s")
_CRC_BYTES = 4


class RequestKind(IntEnum):
    HELLO = 0
    INIT = 1
    WRITE = 2
    INVOKE = 3
    INVOKE_TRACED = 4
    READ = 5
    READ_STEPS = 6
    READ_STACK = 7
    INVOKE_TIMED = 8
    PUSH = 9
    PUSH_TRACED = 10
    PUSH_TIMED = 11


class ReplyStatus(IntEnum):
    DONE = 0
    REFUSED = 1
    RESTARTED = 2
    MODEL_FAILED = 3
    FAULT = 4
    WATCHED_BYTES = 5
    OUT_OF_STEP = 6
    STALE_WEIGHTS = 7


class ClockFault(IntEnum):
    """What `FAULT` carries in place of an address when a clock did not start."""

    EXTERNAL_CLOCK = 0xFFFF_FF01
    PLL = 0xFFFF_FF02
    VOLTAGE = 0xFFFF_FF03


@dataclass(frozen=True)
class Request:
    command: RequestKind
    index: int = 0
    offset: int = 0
    count: int = 0
    #: For a write, its `count` bytes.
    payload: bytes = b""

    def encode(self, number: int) -> bytes:
        header = struct.pack("<IHHBB", self.offset, self.index, self.count, number, self.command)
        body = header + _crc(header)
        if self.command is RequestKind.WRITE:
            body += self.payload + _crc(header + self.payload)
        # The first zero ends whatever noise came before.
        return b"\0" + stuff(body) + b"\0"


@dataclass(frozen=True)
class Reply:
    number: int
    command: int
    status: int
    payload: bytes

    @staticmethod
    def decode(frame: bytes) -> "Reply | None":
        """None for a frame that is damaged, or is only noise."""
        body = unstuff(frame)
        if body is None or len(body) < _TRAILER.size:
            return None
        number, command, status, crc = _TRAILER.unpack(body[-_TRAILER.size :])
        if crc != _crc(body[:-_CRC_BYTES]):
            return None
        return Reply(number, command, status, payload=body[: -_TRAILER.size])


def checksum(data: bytes) -> int:
    """The CRC-16 that the runner keeps of the bytes that a step writes."""
    return binascii.crc_hqx(data, 0xFFFF)


def _crc(data: bytes) -> bytes:
    return binascii.crc32(data).to_bytes(_CRC_BYTES, "little")


# PyPI's `cobs` would do, but installing it takes a C compiler and Python's headers.
def stuff(data: bytes) -> bytes:
    """Encodes with COBS, which replaces each zero by putting lengths before runs of other bytes."""
    frame = bytearray()
    for run in data.split(b"\0"):
        for start in range(0, len(run) + 1, _LONGEST_RUN):
            block = run[start : start + _LONGEST_RUN]
            frame.append(len(block) + 1)
            frame += block
    return bytes(frame)


def unstuff(frame: bytes) -> bytes | None:
    """Decodes COBS, or returns None if the lengths in the frame do not add up to its own."""
    data = bytearray()
    position = 0
    while position < len(frame):
        length = frame[position]
        if length == 0:
            return None
        data += frame[position + 1 : position + length]
        position += length
        # A zero ended each block but the last, and but those that were as long as can be.
        if length <= _LONGEST_RUN and position < len(frame):
            data.append(0)
    return bytes(data) if position == len(frame) else None
