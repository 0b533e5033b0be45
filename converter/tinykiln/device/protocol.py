"""Requests and replies as bytes. `firmware/runner` is the other end, and docs/protocol.md both."""

import binascii
import struct
from dataclasses import dataclass
from enum import IntEnum

MAX_REPLY = 240
NO_STEP = 0xFFFF

_LONGEST_RUN = 254
_TRAILER = 7


class Command(IntEnum):
    HELLO = 0
    INIT = 1
    WRITE = 2
    INVOKE = 3
    INVOKE_TRACED = 4
    READ = 5
    READ_STEPS = 6
    READ_STACK = 7
    INVOKE_TIMED = 8


class Status(IntEnum):
    DONE = 0
    REFUSED = 1
    RESTARTED = 2
    MODEL_FAILED = 3
    FAULT = 4
    WATCHED_BYTES = 5


class ClockFault(IntEnum):
    """What `FAULT` carries in place of an address when a clock did not start."""

    EXTERNAL_CLOCK = 0xFFFF_FF01
    PLL = 0xFFFF_FF02
    VOLTAGE = 0xFFFF_FF03


@dataclass(frozen=True)
class Request:
    command: Command
    index: int = 0
    offset: int = 0
    count: int = 0
    #: For a write, its `count` bytes.
    payload: bytes = b""

    def encode(self, number: int) -> bytes:
        header = struct.pack("<IHHBB", self.offset, self.index, self.count, number, self.command)
        body = header + _check(header)
        if self.command is Command.WRITE:
            body += self.payload + _check(header + self.payload)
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
        if body is None or len(body) < _TRAILER or _check(body[:-4]) != body[-4:]:
            return None
        return Reply(body[-7], body[-6], body[-5], body[:-_TRAILER])


def checksum(data: bytes) -> int:
    """What the runner keeps of the bytes that a step writes."""
    return binascii.crc_hqx(data, 0xFFFF)


def _check(data: bytes) -> bytes:
    return binascii.crc32(data).to_bytes(4, "little")


# PyPI's `cobs` would do, but installing it takes a C compiler and Python's headers.
def stuff(data: bytes) -> bytes:
    """COBS: the same data without zeros."""
    blocks = (
        run[start : start + _LONGEST_RUN]
        for run in data.split(b"\0")
        for start in range(0, len(run) + 1, _LONGEST_RUN)
    )
    return b"".join(bytes([len(block) + 1]) + block for block in blocks)


def unstuff(frame: bytes) -> bytes | None:
    data, position = bytearray(), 0
    while position < len(frame) and (code := frame[position]):
        data += frame[position + 1 : position + code]
        position += code
        if code <= _LONGEST_RUN and position < len(frame):
            data.append(0)
    return bytes(data) if position == len(frame) else None
