"""Real ATmega328P firmware behind a faulty line, in virtual time."""

from dataclasses import replace

import pytest

from tests.support.builder import random_inputs
from tests.support.campaign import FAULTS, NAMED, RIGHT, Campaign, Subject
from tests.support.firmware import firmware_of, heavy_dense, small_cnn, with_invoke
from tests.support.lockstep import FaultyLine
from tinykiln import device
from tinykiln.device import failures
from tinykiln.device.chunks import ChunkSize
from tinykiln.device.protocol import Request, RequestKind

RUNS = 40 * len(FAULTS)


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return Campaign(tmp_path_factory.mktemp("campaign"))


@pytest.fixture(scope="module")
def long_input():
    return Subject(firmware_of(heavy_dense(784, 2), "atmega328p"))


@pytest.mark.parametrize("fault", FAULTS)
def test_every_fault_ends_in_the_right_verdict_or_its_own_error(campaign, fault):
    seeds = range(list(FAULTS).index(fault), RUNS, len(FAULTS))
    outcomes = {seed: campaign.run(seed) for seed in seeds}
    assert {run.fault for run in outcomes.values()} == {fault}
    assert {seed: run for seed, run in outcomes.items() if run.end not in (RIGHT, NAMED)} == {}
    if fault not in ("boot noise", "reset on open", "wrong firmware"):
        assert sum(run.injected for run in outcomes.values()) >= len(seeds)


@pytest.mark.parametrize("seconds", [0, 2, 6])
def test_a_board_that_resets_on_open_is_greeted_as_soon_as_it_listens(campaign, seconds):
    firmware = campaign.subjects[0].firmware
    wire = FaultyLine(firmware)
    wire.reset(seconds)
    device.connect(wire.line, firmware)
    assert seconds < wire.now < seconds + 0.4


@pytest.mark.parametrize("lost", [0, 1, 5, 14, 15, 400, 790, -3, -2, -1])
def test_a_byte_lost_from_a_long_sample_is_sent_again(long_input, monkeypatch, lost):
    wire, damaged = FaultyLine(long_input.firmware), []
    write = wire.write

    def lossy(frame):
        if len(frame) > 784 and not damaged:
            damaged.append(frame := bytearray(frame))
            del frame[lost]
        write(bytes(frame))

    monkeypatch.setattr(wire, "write", lossy)
    assert long_input.validate(wire).passed
    assert damaged


def test_a_long_sample_gets_through_a_receive_buffer_of_64_bytes(long_input):
    wire = FaultyLine(long_input.firmware)
    wire.buffer = 64
    assert long_input.validate(wire).passed
    assert wire.now < 15


def seconds_to_run(subject, wire, count):
    session = device.connect(wire.line, subject.firmware)
    started = wire.now
    for _ in range(count):
        session.run(subject.samples[0].inputs, trace=False)
    return wire.now - started


def test_a_line_that_loses_long_packets_is_not_tried_with_them_over_and_over(long_input):
    clean = seconds_to_run(long_input, FaultyLine(long_input.firmware), 60)
    wire = FaultyLine(long_input.firmware)
    wire.longest_packet = 64
    # Short frames alone take about twice as long, since each has a header and a reply.
    assert seconds_to_run(long_input, wire, 60) < 2.5 * clean


def test_chunks_grow_back_after_a_disturbance_and_cost_little_where_they_cannot():
    now = 0.0
    size, lost = ChunkSize(lambda: now), 0.0
    while now < 3600:
        if size.bytes > 32:
            now, lost = now + 1, lost + 1
            size.lost(size.bytes, seconds=1)
        else:
            now += 0.1
            size.delivered()
    assert lost < 3600 / 20
    now += 3600
    size.delivered()
    size.delivered()
    assert size.bytes == 1024


def test_a_reply_to_an_earlier_session_is_not_taken_for_a_greeting(campaign):
    firmware = campaign.subjects[0].firmware
    wire = FaultyLine(firmware)
    wire.write(Request(RequestKind.HELLO).encode(0) + Request(RequestKind.INIT).encode(1))
    assert campaign.subjects[0].validate(wire).passed


def test_firmware_that_stops_in_mid_reply_has_hung_and_the_line_is_not_blamed():
    stop = "void tinykiln_put_byte(unsigned char); tinykiln_put_byte(7); for (;;)"
    firmware = with_invoke(firmware_of(small_cnn(), "atmega328p"), stop)
    wire = FaultyLine(firmware)
    session = device.connect(wire.line, firmware)
    wire.event, wire.event_cycle = wire.hang, wire.cycles + 500_000
    with pytest.raises(failures.HangError):
        session.run(random_inputs(firmware.library.graph)[0])


def test_a_line_that_echoes_is_no_firmware(campaign, monkeypatch):
    firmware = campaign.subjects[0].firmware
    wire = FaultyLine(firmware)
    monkeypatch.setattr(wire, "write", lambda frame: wire._send(wire._to_host, frame))
    with pytest.raises(failures.NoFirmwareError):
        device.connect(wire.line, firmware)


def test_a_wrong_checksum_fails_even_if_the_line_loses_the_bytes_behind_it(campaign, monkeypatch):
    subject = campaign.subjects[1]
    run = device.Session.run
    monkeypatch.setattr(
        device.Session, "run", lambda *a, **k: replace(run(*a, **k), watched=b"\xff")
    )
    mismatch = subject.validate(FaultyLine(subject.firmware)).mismatch
    assert (mismatch.layer, mismatch.lost) == ("middle", True)
    assert "the line lost" in next(mismatch.describe())


def test_firmware_that_sends_a_layer_for_ever_has_hung():
    babble = (
        "void model_trace(unsigned, const void *, unsigned); for (;;) model_trace(0, arena, 99)"
    )
    firmware = with_invoke(firmware_of(small_cnn(), "atmega328p"), babble)
    session = device.connect(FaultyLine(firmware).line, firmware)
    with pytest.raises(failures.HangError, match="did not finish"):
        session.run(random_inputs(firmware.library.graph)[0], watch=0)
