import pytest

from tests.support.builder import random_inputs
from tests.support.firmware import (
    firmware_of,
    mixed_edges,
    small_cnn,
    stateful,
    validate_on,
    with_wrong_weight,
)
from tinykiln import device
from tinykiln.conversion.samples import Sample


@pytest.mark.parametrize(
    ("board", "layer"),
    [("host", "first"), ("host", "last"), ("atmega328p", "middle"), ("stm32f7", "middle")],
)
def test_one_corrupted_weight_fails_validation_at_its_layer(tmp_path, board, layer):
    firmware = with_wrong_weight(firmware_of(small_cnn(), board), layer, tmp_path / "copy")
    with device.emulate(firmware) as line:
        validation = validate_on(line, firmware)
    mismatch = validation.mismatch
    assert not validation.passed
    assert validation.wrong_bytes > 0
    assert layer in mismatch.layer

    with pytest.raises(
        device.ValidationError, match=f"sample {mismatch.sample} .*{layer}"
    ) as error:
        validation.require()
    row = slice(mismatch.offsets[0] // 16 * 16, mismatch.offsets[0] // 16 * 16 + 16)
    host, device_side = str(error.value).split("device:")
    assert mismatch.expected[row].hex(" ").upper() in host
    assert mismatch.actual[row].hex(" ").upper() in device_side


def test_a_stateful_model_is_replayed_to_fetch_the_layer_that_differs(tmp_path):
    firmware = firmware_of(stateful(), "host")
    step = max(firmware.library.steps, key=lambda step: step.flash_bytes)
    firmware = with_wrong_weight(firmware, step.name, tmp_path / "copy")
    with device.emulate(firmware) as line:
        mismatch = validate_on(line, firmware, count=8).mismatch
    assert mismatch.actual not in (None, mismatch.expected)


def test_several_inputs_and_outputs_of_any_type_are_validated():
    firmware = firmware_of(mixed_edges(), "host")
    with device.emulate(firmware) as line:
        validation = validate_on(line, firmware)
    assert (validation.passed, validation.samples, validation.wrong_bytes) == (True, 3, 0)


def test_validating_again_starts_from_a_fresh_state():
    firmware = firmware_of(stateful(), "atmega328p")
    with device.emulate(firmware) as line:
        assert validate_on(line, firmware).passed
        assert validate_on(line, firmware).passed


def test_each_recording_is_validated_and_replayed_from_a_fresh_state():
    firmware = firmware_of(stateful(), "host")
    graph = firmware.library.graph
    start, following = random_inputs(graph, 2)
    samples = 2 * [Sample(start, first=True), Sample(following), Sample(start)]
    outputs = []
    with device.emulate(firmware) as line:
        session = device.connect(line, firmware)
        assert device.compare(session, lambda: samples, len(samples), outputs.append).passed
    assert outputs[:3] == outputs[3:]
    assert outputs[0] != outputs[2]
    assert device.leading_up_to(4, samples, graph) == samples[3:5]
