from dataclasses import replace

import numpy as np
import pytest

from tests.support import windows
from tests.support.firmware import with_wrong_weight
from tests.support.lockstep import BYTE_FAULTS, FaultyLine
from tinykiln import device
from tinykiln.engines import compile_graph
from tinykiln.errors import GateError
from tinykiln.linking import link
from tinykiln.targets import load_board


def sound_firmware(board, **linking):
    board = load_board(board)
    graph = windows.network(9, 5)
    window = windows.sound_window(graph, 30, 20, 5, stride=2)
    return link(compile_graph(graph, board.cpu, window=window), board, **linking)


def validate(firmware, samples):
    with device.emulate(firmware) as line:
        return device.compare(device.connect(line, firmware), lambda: samples, len(samples))


@pytest.mark.parametrize("block_bytes", [32, 256])
def test_validation_sends_raw_values_and_checks_every_pushed_step(block_bytes):
    firmware = sound_firmware("host", block_bytes=block_bytes)
    samples = windows.recording(firmware.library, 4) + windows.recording(firmware.library, 2, 1)
    result = validate(firmware, samples)
    assert result.passed
    assert result.layers == sum(step.tensor is not None for step in firmware.library.steps) > 4


def test_a_wrong_byte_in_a_front_end_is_traced_to_its_step(tmp_path):
    faulty = with_wrong_weight(sound_firmware("host"), "mix", tmp_path / "faulty")
    mismatch = validate(faulty, windows.recording(faulty.library, 2)).mismatch
    assert (mismatch.sample, mismatch.layer) == (0, "mix")
    assert len(mismatch.actual) == 9 * 6 and mismatch.offsets


@pytest.mark.parametrize(("change", "when"), [(-1, "late"), (1, "early")])
def test_an_invoke_that_falls_due_at_the_wrong_value_fails(change, when):
    firmware = sound_firmware("host", block_bytes=256)
    (sample,) = windows.recording(firmware.library, 1)
    resized = replace(sample, raw=np.resize(sample.raw, len(sample.raw) + change))
    with pytest.raises(GateError, match=f"too {when}"):
        validate(firmware, [resized])


def test_a_line_that_loses_and_repeats_frames_never_has_a_value_pushed_twice():
    firmware = sound_firmware("atmega328p", block_bytes=256)
    samples = windows.recording(firmware.library, 3)
    injected = 0
    for seed in range(6):
        wire = FaultyLine(firmware, seed, rates=dict.fromkeys(BYTE_FAULTS, 0.002))
        session = device.connect(wire.line, firmware)
        assert device.compare(session, lambda: samples, len(samples)).passed
        injected += wire.injected.total()
    assert injected > 40


@pytest.mark.parametrize("raw", [np.int16, np.float32])
def test_an_avr_scales_readings_as_the_host_does_in_about_the_estimated_time(raw):
    board = load_board("atmega328p")
    graph = windows.network(20, 6, flat=True)
    window = windows.reading_window(graph, 6, 5, raw)
    firmware = link(compile_graph(graph, board.cpu, window=window), board)
    samples = windows.recording(firmware.library, 6)
    with device.emulate(firmware) as line:
        session = device.connect(line, firmware)
        assert device.compare(session, lambda: samples, len(samples)).passed
        cycles = session.time_steps(samples[0].inputs, samples[0].raw)
    assert cycles[0] == pytest.approx(firmware.library.steps[0].cycles, rel=0.2)
