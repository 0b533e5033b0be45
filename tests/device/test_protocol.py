import subprocess

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.firmware import firmware_of, small_cnn
from tinykiln.device.protocol import (
    Reply,
    ReplyStatus,
    Request,
    RequestKind,
    checksum,
    stuff,
    unstuff,
)
from tinykiln.linking.firmware import firmware_sources
from tinykiln.tools import catalog
from tinykiln.tools.tool import run

runs = st.lists(st.sampled_from([0, 1, 253, 254, 255, 508]), max_size=4)


@settings(derandomize=True, deadline=None)
@given(st.binary() | runs.map(lambda lengths: b"\0".join(b"x" * n for n in lengths)))
def test_stuffing_removes_every_zero_and_loses_nothing(data):
    assert 0 not in stuff(data)
    assert unstuff(stuff(data)) == data


def test_the_codes_are_the_standard_ones():
    assert stuff(bytes([0x11, 0x22, 0, 0x33])) == bytes([3, 0x11, 0x22, 2, 0x33])
    assert checksum(b"123456789") == 0x29B1


def test_no_request_makes_the_runner_stray_outside_its_memory(tmp_path):
    firmware = firmware_of(small_cnn(), "host")
    sources = firmware_sources(firmware.library, firmware.board)
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover", "-DMODEL_TRACE", "-I."]
    flags += ["-Wall", "-Wextra", "-Werror", "-Dsection(name)=used"]
    units = [name for name in sources if name.endswith(".c")]
    run([catalog.HOST_GCC.require(), *flags, *units, "-lm"], cwd=tmp_path, failure="no build")

    rng = np.random.default_rng(0)
    edges = [0, 0, 0, 1, 4, 5, 6, 143, 144, 145, 248, 249, 300]
    stream = Request(RequestKind.HELLO).encode(0)
    for number in range(3000):
        index, offset, count = (int(value) for value in rng.choice(edges, 3))
        offset = 0xFFFF_FFFF - offset if rng.random() < 0.1 else offset
        request = Request(RequestKind(rng.integers(8)), index, offset, count, rng.bytes(count))
        frame = bytearray(request.encode(number % 256))
        if rng.random() < 0.3:
            frame[rng.integers(len(frame))] = rng.integers(256)
        stream += frame
    stream += Request(RequestKind.HELLO).encode(7)

    output = subprocess.run([tmp_path / "a.out"], input=stream, capture_output=True, check=True)
    replies = [Reply.decode(frame) for frame in output.stdout.split(b"\0") if frame]
    assert {ReplyStatus.DONE, ReplyStatus.REFUSED} <= {reply.status for reply in replies}
    assert replies[-1] == Reply(7, RequestKind.HELLO, ReplyStatus.DONE, firmware.identity.encode())
