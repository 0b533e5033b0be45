"""The firmware's frame parser, under ASan and UBSan, against a plain statement of the protocol."""

import binascii
import random
import struct
import subprocess
from pathlib import Path

from tinykiln.device.protocol import Reply, ReplyStatus, Request, RequestKind, stuff, unstuff
from tinykiln.linking.recipe import Recipe, firmware_source
from tinykiln.tools import catalog

FRAMES = 60_000
EDGES = [0, 0, 0, 1, 1, 2, 5, 6, 7, 8, 9, 239, 240, 241, 253, 254, 255, 300, 301, 600, 601]


def sanitized_runner():
    names = "runner.c", "runner.h", "frames.c", "frames.h"
    sources = {name: firmware_source(f"runner/{name}") for name in names}
    sources["runner_model.h"] = Path(__file__).with_name("fuzzed_model.h").read_text()
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    flags += ["-Wall", "-Wextra", "-Wconversion", "-Werror", "-Wno-unused-parameter"]
    build = [catalog.HOST_GCC.require(), *flags, "runner.c", "frames.c"]
    return Recipe("the runner", sources, [[build]], ["a.out"]).make() / "a.out"


def crc(data):
    return struct.pack("<I", binascii.crc32(data))


def fuzzed(rng):
    """Most have a right CRC around hostile fields, since noise alone never gets past it."""
    offset, index, count = (
        rng.choice([edge, edge, edge, top - edge, rng.randint(0, top)])
        for edge, top in zip(rng.choices(EDGES, k=3), (2**32 - 1, 65_535, 65_535), strict=True)
    )
    index = rng.choice([0, 1, 2, index])
    command = rng.choice(
        [*RequestKind, *[RequestKind.WRITE] * 4, RequestKind.READ, rng.randrange(256)]
    )
    header = struct.pack("<IHHBB", offset, index, count, rng.randrange(256), command)
    body = header + crc(header)
    if command == RequestKind.WRITE:
        size = max(count % 700 + rng.choice([0, 0, 0, -1, 1]), 0)
        payload = rng.choice([bytes(size), b"\xff" * size, rng.randbytes(size)])
        body += payload + crc(header + payload)
    frame = bytearray(stuff(body) + b"\0")
    for _ in range(rng.choice([0, 0, 1, 1, 4])):
        at = rng.randrange(len(frame) + 1)
        other = [b"", b"\0", b"\xff", rng.randbytes(1), rng.randbytes(300), frame[at:]]
        frame[at : at + rng.choice([0, 1, 1, 9999])] = rng.choice(other)
    return frame


def answerable(frame):
    """The number and command of a frame whose contents are intact."""
    # A last code that promises more bytes than follow harms nothing, and the runner lets it by.
    at = 0
    while at < len(frame) and at + frame[at] < len(frame):
        at += frame[at]
    body = frame and unstuff(frame[:at] + bytes([len(frame) - at]) + frame[at + 1 :])
    header, payload = body[:10], body[14:-4]
    if len(body) < 14 or body[10:14] != crc(header):
        return None
    count, number, command = struct.unpack("<6xHBB", header)
    if command == RequestKind.WRITE:
        intact = len(body) == 18 + count and body[-4:] == crc(header + payload)
    else:
        intact = len(body) == 14
    return (number, command) if intact else None


def test_every_intact_frame_is_answered_and_no_other_and_none_strays_from_its_memory():
    rng = random.Random(0)
    frames = [*(fuzzed(rng) for _ in range(FRAMES)), Request(RequestKind.HELLO).encode(7)]
    stream = b"".join(frames)
    output = subprocess.run([sanitized_runner()], input=stream, capture_output=True, timeout=120)
    assert (output.returncode, output.stderr) == (0, b"")

    replies = [Reply.decode(frame) for frame in output.stdout.split(b"\0") if frame]
    answered = [(r.number, r.command) for r in replies if r.status != ReplyStatus.WATCHED_BYTES]
    assert answered == list(filter(None, map(answerable, stream.split(b"\0"))))
    assert FRAMES / 4 < len(answered) < FRAMES * 3 / 4
    assert {ReplyStatus.DONE, ReplyStatus.REFUSED, ReplyStatus.WATCHED_BYTES} <= {
        r.status for r in replies
    }
