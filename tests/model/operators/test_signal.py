from dataclasses import replace

import numpy as np
import pytest

from tests.support.flatbuffer import unpack
from tests.support.oracle import assert_reference_is_exact
from tests.support.signal_models import CASES, INT16_TYPE, SignalBuilder, signal_case
from tinykiln.errors import InputError
from tinykiln.model.graph import constant, parse
from tinykiln.model.graph.signal import pack_options, unpack_options
from tinykiln.model.operators import check, problems, tflite_of
from tinykiln.model.operators.signal.fft import MOST_FFT_LENGTH
from tinykiln.model.reference import Reference


@pytest.mark.parametrize("name", sorted(CASES))
def test_each_signal_operator_equals_tflite_micro(name):
    for seed in range(15):
        assert_reference_is_exact(*signal_case(name, seed))


@pytest.mark.parametrize("length", [2**bits for bits in range(3, 13)])
def test_every_length_of_transform_equals_tflite_micro(length):
    b = SignalBuilder(length)
    x = b.input((length,), np.int16)
    b.op("Rfft", [x], ((length + 2,), np.int16), T=INT16_TYPE, fft_length=length)
    assert_reference_is_exact(*b.build())


def test_no_table_has_a_value_that_another_computer_could_round_otherwise():
    twiddles = 32767 * np.cos(2 * np.pi * np.arange(MOST_FFT_LENGTH) / MOST_FFT_LENGTH)
    points = np.arange(129) / 128
    corrections = 2**16 * (np.log2(1 + points) - points)
    assert abs(np.concatenate([twiddles, corrections]) % 1 - 0.5).min() > 1e-6


def test_the_bins_that_energy_leaves_out_are_zero():
    b = SignalBuilder(0)
    b.op("Energy", [b.input((8,), np.int16)], ((5,), np.uint32), start_index=1, end_index=3)
    graph = b.build().graph
    values = Reference(graph).run([np.arange(8, dtype=np.int16)])
    assert values[graph.outputs["out00"]].tolist() == [0, 13, 41, 0, 0]


def test_the_noise_estimate_is_state_that_a_file_does_not_show():
    graph = signal_case("noise_control", 0).graph
    assert graph.has_state
    stored = unpack(tflite_of(graph).content).subgraphs[0]
    assert len(stored.operators[0].inputs) == 1
    assert not any(tensor.isVariable for tensor in stored.tensors)


def test_damaged_options_are_read_as_none_or_as_numbers():
    whole = pack_options({"T": 7, "fft_length": 512, "clamping": True})
    assert unpack_options(memoryview(whole)) == {"T": 7, "fft_length": 512, "clamping": True}
    for position in range(len(whole)):
        assert isinstance(unpack_options(memoryview(whole[:position])), dict)
        for byte in range(0, 256, 3):
            damaged = whole[:position] + bytes([byte]) + whole[position + 1 :]
            options = unpack_options(memoryview(damaged))
            assert all(isinstance(value, int) for value in options.values())


def _with_node(graph, **changes):
    nodes = (*graph.nodes[:-1], replace(graph.nodes[-1], **changes))
    return parse(tflite_of(replace(graph, nodes=nodes)).content)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("fft", {"fft_length": 480}, "power of two"),
        ("fft", {"fft_length": 2**20}, "`fft_length` from 8 to 4,096"),
        ("fft", {"T": 0}, "`T` of 7"),
        ("window", {"an_extra": 1}, "the options `shift`"),
        ("energy", {"end_index": 4000}, "within both"),
        ("filter_bank", {"num_channels": 99}, "a start and a width for each channel"),
        ("logarithm", {"input_correction_bits": -1}, "`input_correction_bits` from 0"),
    ],
)
def test_options_that_would_give_undefined_results_are_refused(name, options, cause):
    graph = signal_case(name, 0).graph
    with pytest.raises(InputError, match=cause):
        check(_with_node(graph, options={**graph.nodes[-1].options, **options}))


def test_a_filter_bank_may_not_read_beyond_its_input():
    graph = signal_case("filter_bank", 0).graph
    inputs = list(graph.nodes[-1].inputs)
    inputs[3] = constant(inputs[3].data + 100, np.int16)
    ((_, fault),) = problems(_with_node(graph, inputs=tuple(inputs)))
    assert "a bin that is absent" in fault


def test_division_by_zero_is_refused():
    b = SignalBuilder(0)
    b.op("DIV", [b.input((4,), np.int32), constant(0, np.int32)], ((4,), np.int32))
    with pytest.raises(InputError, match="a positive divisor"):
        check(b.build().graph)
